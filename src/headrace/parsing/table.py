"""Lists with a path on each line: their separator, their header, and how a line comes apart."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

from headrace.io import paths
from headrace.io.urls import is_url
from headrace.parsing.cells import PATH_HEADINGS, QUOTED, Headings, cells_of, find_columns, plain_name
from headrace.parsing.extra_column import has_extra_column
from headrace.parsing.findings import BadInput, bad_input, excerpt, line_error
from headrace.parsing.numbers import is_number
from headrace.parsing.queries import BEFORE_QUERY, QUERY, end_of_query, separator_after
from headrace.parsing.reader import BLANKS, read_blocks

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".tga"),
)
AUDIO_SUFFIXES = (".wav", ".wave", ".flac", ".mp3", ".opus", ".ogg", ".oga", ".sph", ".aif", ".aiff", ".au")
SEPARATORS = "\t,;|"

# The names that a header would give, as a sequence or with commas between them.
Columns = Sequence[str] | None

_HEADER_WITHIN, _SAMPLE, _FEW = 10, 1000, 5
_BLANKS_BUT_TAB = BLANKS.replace("\t", "")
_ROW_NUMBER = re.compile(r"|id|index|unnamed:0")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,5}$")
_FIELD_ENDS = r"""(?=$|[\s,;|"'])"""


class Table:
    """`columns` is set if a header puts them anywhere but "a path, then the rest"."""

    def __init__(
        self,
        file: str,
        encoding: str | None,
        suffixes: Sequence[str],
        headings: Headings,
        rest: str,
        declared: Columns = None,
    ) -> None:
        """`rest` is the one of `headings` that follows the path in a list of two columns.

        `declared` is the user's `columns=`, which takes the place of a header.
        """
        self.file = file
        self.suffixes = tuple(suffixes)
        self.separator = "\t"  # a space stands for any run of blanks
        self.columns: dict[str, int] = {}
        self.header: list[str] = []
        self.width = self._header_line = 0
        self._keeps_tabs, self._header_trails = True, False
        self._encoding = encoding
        self._headings = {"path": PATH_HEADINGS, **headings}
        self._rest = rest
        ends = "|".join(map(re.escape, suffixes))
        self._suffix = re.compile(f"(?:{ends}){_FIELD_ENDS}", re.IGNORECASE)
        self._suffix_or_query = re.compile(f"(?:{ends}|{BEFORE_QUERY}){QUERY}?{_FIELD_ENDS}", re.IGNORECASE)
        self._find_layout(list(itertools.islice(self.rows(), _HEADER_WITHIN)))
        self._is_declared = declared is not None
        if declared is not None:
            self._declare(declared.split(",") if isinstance(declared, str) else list(declared))
        # Under a header, a tab at the start is an empty cell.
        self._keeps_tabs = bool(self.columns) and self.separator == "\t"
        self.sample = list(itertools.islice(self.rows(), _SAMPLE))
        lines = [line for _, line in self.sample]
        self._named_like_media = 2 * sum(bool(self._path_end(line)) for line in lines) >= len(lines)
        if not self.columns and rest and not self._is_declared:
            self._find_paths_last(lines)
        if self._keeps_tabs and "text" in self.columns:
            rests = ["".join(line.split("\t")[self.columns["text"] :][:1]) for line in lines]
        else:
            rests = [] if self.columns else [self._cut(line)[1] for line in lines]
        self._all_quoted = len(rests) > 1 and all(QUOTED.fullmatch(text) for text in rests)
        # A few transcripts may well all end in one comma.
        is_prose = (rest, self.separator) == ("text", ",") and not self._header_trails and len(rests) < _FEW
        trail = ",," if is_prose else self.separator
        self._all_trail = len(rests) > 1 and all(text.endswith(trail) for text in rests)

    def blocks(self) -> Iterator[tuple[int, str]]:
        return read_blocks(self.file, self._encoding)

    def rows_in(self, first: int, block: str) -> Iterator[tuple[int, str]]:
        for number, whole in enumerate(block.split("\n"), first):
            line = whole.strip(BLANKS)
            if line and number > self._header_line and not (line[0] in '#,;|"s' and self._is_filler(line)):
                yield number, whole.lstrip(_BLANKS_BUT_TAB).rstrip(BLANKS) if self._keeps_tabs else line

    def rows(self) -> Iterator[tuple[int, str]]:
        for first, block in self.blocks():
            yield from self.rows_in(first, block)

    def is_past_header(self, number: int) -> bool:
        return number > self._header_line

    def named(self, number: int, line: str) -> dict[str, str]:
        """The path and the other fields. Without `columns`, all that follows the path is one field."""
        if not self.columns:
            path, rest = self._cut(line)
            return {"path": path, self._rest: self._as_written(rest, line)}
        fields = cells_of(line, self.separator)
        if len(fields) > self.width and self._is_declared and not self.columns["path"]:
            fields = self._around_rest(line) or fields
        if len(fields) > self.width:
            advice = f"Put quotes round a field that holds {self.separator!r}."
            raise line_error(self.file, number, f"the header's {self.width} columns", line, advice)
        # Stripping a line takes the tabs of empty cells with it.
        fields += [""] * (self.width - len(fields))
        named = {name: fields[column] for name, column in self.columns.items()}
        if self._keeps_tabs and '"' in line and not self._all_quoted and (text := named.get("text")):
            is_needless = f'"{text}"' in line.split("\t") and f'"{named["path"]}"' not in line
            named["text"] = f'"{text}"' if is_needless else text
        return named

    def path_in(self, line: str) -> str:
        """Even if the rest of the line is faulty."""
        if not self.columns.get("path"):
            return self._cut(line)[0]
        return "".join(cells_of(line, self.separator)[self.columns["path"] :][:1])

    def heading_of(self, column: str) -> str:
        """Its plain name in the header, or "" if there is none."""
        place = self.columns.get(column, -1) if self.columns else 1
        return plain_name(self.header[place]) if 0 <= place < len(self.header) else ""

    def unknown_headings(self) -> list[str]:
        others = (name for i, name in enumerate(self.header) if i not in self.columns.values())
        return [name for name in others if not _ROW_NUMBER.fullmatch(plain_name(name))]

    def header_error(self, problem: str, advice: str) -> BadInput:
        shown = excerpt(", ".join(self.header), 200)
        return bad_input(self.file, self._header_line, f"the header ({shown}) {problem}. {advice}")

    def require_rest(self, what: str, understood: str) -> None:
        """A column of an unknown name may be it, and one without a name must not become part of it."""
        if len(self.header) > 2 and self._rest not in self.columns and self.unknown_headings():
            advice = (
                f"Name its column {understood}, there or in columns=. If there is none, remove the others."
            )
            raise self.header_error(f"names no {what}", advice)
        if not (self.columns or self._is_declared) and self._has_extra_column():
            number, line = next(row for row in self.sample if self.separator in self._cut(row[1])[1])
            names = f'"path", "{self._rest}"'
            advice = (
                f"The list has more columns. Name them all, in a header or as in columns=({names}, "
                f'"other"). If all that follows the path is the {what}, pass columns=({names}).'
            )
            raise line_error(self.file, number, f"a path and a {what}", line, advice)

    def split(self, line: str) -> tuple[str, list[str]]:
        """The path, and each field after it."""
        path, rest = self._cut(line)
        return path, cells_of(rest, self.separator) if rest else []

    def require_path(self, number: int, line: str, path: str, root: str, expected: str) -> None:
        """A title, or a spreadsheet's "Total" row, must not become a record."""
        odd = self._named_like_media and not _EXTENSION.search(path)
        if not path or (odd and not is_url(path) and not paths.isfile(paths.join(root, path))):
            raise line_error(self.file, number, expected, line, 'If it is a remark, start it with "# ".')

    def _has_extra_column(self) -> bool:
        separator, lines = self.separator, [line for _, line in self.sample]
        is_padded = all(f"{separator} {self._cut(line)[1]}" in line for line in lines)

        trails = all(line.endswith(separator) for line in lines)

        def rest_of(line: str) -> str:
            rest = self._cut(line)[1]
            return rest.rstrip(separator) if trails else rest

        # Tabs part columns for certain, so sources refuse those line by line.
        if separator == "\t" or not has_extra_column(list(map(rest_of, lines)), separator, is_padded):
            return False
        # A sorted list may start with thousands of lines of one class.
        rests: dict[str, None] = {}
        for _, line in self.rows():
            rests[rest_of(line)] = None
            if len(rests) == _SAMPLE:
                break
        # In "grade 1" and "grade 2", the number is all that names the class.
        names, _, ends = zip(*(rest.rpartition(" ") for rest in rests), strict=True)
        is_one_name = separator == " " and len(set(names)) == 1 and all(map(str.isdigit, ends))
        return not is_one_name and has_extra_column(list(rests), separator, is_padded)

    def _declare(self, names: list[str]) -> None:
        columns = find_columns(names, self._headings)
        if "path" not in columns:
            raise ValueError(f'columns= names each column in turn, one of them "path", but is {names!r}')
        is_plain = columns == {"path": 0, self._rest: 1} and len(names) == 2
        self.header, self.columns, self.width = names, {} if is_plain else columns, len(names)
        if columns["path"] and (start := list(itertools.islice(self.rows(), 2))):
            (number, first), (_, last) = start[0], start[-1]
            found = (s for s in (self.separator, *SEPARATORS, " ") if len(cells_of(last, s)) >= len(names))
            self.separator = next(found, self.separator)
            is_header = self._path_end(last) and not self._path_end(first)
            if is_header and len(cells_of(first, self.separator)) == len(names):
                self._header_line = number

    def _around_rest(self, line: str) -> list[str] | None:
        """The fields of a line whose path, label or text holds the separator without quotes."""
        if not (place := self.columns.get(self._rest)) or self.separator == "\t":
            return None
        separator, (path, rest) = None if self.separator == " " else self.separator, self._cut(line)
        *before, rest = rest.split(separator, place - 1) or [""]
        return [path, *map(str.strip, (*before, *rest.rsplit(separator, self.width - 1 - place)))]

    def _path_end(self, line: str) -> re.Match[str] | None:
        """A media file's suffix, or else a URL's query, which is slower to look for and the only group."""
        return (self._suffix_or_query if "?" in line else self._suffix).search(line)

    def _is_filler(self, line: str) -> bool:
        """A comment, a spreadsheet's empty row, or its note of the separator."""
        if line[0] == "#":
            return line.startswith("# ") or not self._path_end(line)
        return not line.strip(',;|" \t') or (line.startswith("sep=") and len(line) <= 5)

    def _find_layout(self, start: list[tuple[int, str]]) -> None:
        above = list(itertools.takewhile(lambda row: not self._path_end(row[1]), start))
        lines = [line.strip() for _, line in start]
        if start:
            self.separator = self._separator_in(lines[len(above) :] or lines)
        for number, line in above:
            if self._read_header(line):
                self._header_line, self._header_trails = number, line.endswith(self.separator)
                return
        if 0 < len(above) < len(start) and self._passes_for_header(*lines[len(above) - 1 : len(above) + 1]):
            self._header_line, self.header = above[-1][0], cells_of(lines[len(above) - 1], self.separator)

    def _find_paths_last(self, lines: list[str]) -> None:
        """Two columns without a header, of which the second is the path."""
        if not lines:
            return
        for separator in (*SEPARATORS, " "):
            rows = (cells_of(line, separator) for line in lines)
            is_certain = separator == "\t" or len(lines) > 1
            if is_certain and all(
                len(row) == 2
                and paths.has_suffix(row[1], self.suffixes)
                and not self._path_end(row[0])
                and (is_number(row[0]) or separator == "\t" or not (separator == " " or "/" in row[0]))
                for row in rows
            ):
                if not self._is_beside(lines[0]):
                    self.separator, self.columns, self.width = separator, {self._rest: 0, "path": 1}, 2
                return

    def _is_beside(self, name: str) -> bool:
        return paths.may_be_read(paths.join(paths.without_query(paths.dirname(self.file)), name))

    def _separator_in(self, lines: list[str]) -> str:
        signed = [found for found in map(self._path_end, lines) if found and found.lastgroup]
        if signed and (separator := separator_after(signed, self._rest == "label")):
            return separator
        for line in lines:
            suffix = self._path_end(line)
            after = line[suffix.end() :].lstrip("\"'") if suffix else line
            if suffix and after.strip(SEPARATORS + " "):
                following = after.lstrip(" ")[0]
                return following if following in SEPARATORS else " "
            if not suffix:
                return next((separator for separator in SEPARATORS if separator in line), " ")
        return "\t"

    def _read_header(self, line: str) -> bool:
        for separator in dict.fromkeys((self.separator, *SEPARATORS, " ")):
            names = cells_of(line if separator == "\t" else line.strip(), separator)
            columns = find_columns(names, self._headings)
            is_complete = len(columns) == len(names)
            is_indexed = len(names) > 1 and not names[0]  # as pandas writes it
            is_enough = len(columns) > 1 or is_indexed
            if "path" in columns and is_enough and (separator != " " or is_complete):
                if columns != {"path": 0, self._rest: 1} or not is_complete:
                    self.columns, self.width = columns, len(names)
                self.header = names
                self.separator = separator
                return True
        return False

    def _passes_for_header(self, line: str, record: str) -> bool:
        """Names that are unknown here, over as many columns as the first record has."""
        names, (_, fields) = cells_of(line, self.separator), self.split(record)
        if not fields:
            return any(re.fullmatch(p, re.sub(r"[\s_\"]", "", line.lower())) for p in PATH_HEADINGS)
        looks_like_data = any(map(is_number, names)) or re.search(r"[./\\\d]", names[0])
        return len(names) == 1 + len(fields) and not looks_like_data and not self._is_beside(names[0])

    def _cut(self, line: str) -> tuple[str, str]:
        """The path may hold the separator, or blanks, without quotes."""
        separator = self.separator
        if line[0] == '"' and (quoted := QUOTED.match(line)):
            path, rest = quoted[1].replace('""', '"'), line[quoted.end() :]
        elif line[0] == "'" and (suffix := self._path_end(line)) and line.startswith("'", suffix.end()):
            path, rest = line[1 : suffix.end()], line[suffix.end() + 1 :]
        elif separator == "\t" and "\t" in line:
            path, _, rest = line.partition("\t")
            return path.strip(), rest.strip()
        elif suffix := self._path_end(line):
            end = end_of_query(suffix, separator, self._rest == "label") if suffix.lastgroup else suffix.end()
            path, rest = line[:end], line[end:]
        else:
            path, *rests = line.rsplit(None, 1) if separator in " \t" else line.split(separator, 1)
            return path.strip(), "".join(rests).strip()
        rest = rest.lstrip()
        if rest[:1] == separator or not rest.strip(SEPARATORS):
            rest = rest[1:].strip()
        elif rest and separator not in " \t":
            return "", ""
        return path, rest

    def _as_written(self, rest: str, line: str) -> str:
        """Quotes are part of a text, unless they are of the kind that a CSV writer adds."""
        rest = rest.rstrip(self.separator) if self._all_trail else rest
        if rest[:1] == '"' and (quoted := QUOTED.fullmatch(rest.rstrip(self.separator))):
            inner = quoted[1]
            if self._all_quoted or line[0] == '"' or '"' in inner or self.separator in inner:
                return inner.replace('""', '"')
        return rest
