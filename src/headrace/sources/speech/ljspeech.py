"""LJSpeech's layout: lines of `id|transcript|normalised transcript`, with the clips in wavs/."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from headrace.io import paths
from headrace.parsing.cells import PATH_HEADINGS, cells_of, find_columns, plain_name
from headrace.parsing.findings import line_error, refuse
from headrace.parsing.reader import read_lines
from headrace.parsing.table import AUDIO_SUFFIXES, Columns
from headrace.sources.folders import folder_of
from headrace.sources.guesses import first_holding

CLIPS = "wavs"
_SUFFIXES = ".wav", ".flac", ".mp3", ".ogg", ".opus"
_SAMPLE = 100
_HEADING = re.compile("|".join(PATH_HEADINGS))
_HEADINGS = {
    "text": ("normali[sz]ed.*", "text|txt|transcript(ion)?s?|sentence"),
    "speaker": ("(speaker|spk)(id|name)?",),
}
_AUDIO = re.compile(f"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\\b", re.IGNORECASE)
# Quotes are part of a transcript, but for a CSV writer's, which doubles those inside.
_CSV_QUOTED = re.compile(r'"((?:[^"]*"")+[^"]*)"')


class Layout(NamedTuple):
    # Where the clips are and what their ids lack. Both are empty if the lines have paths.
    folder: str
    suffix: str


def is_ljspeech(file: str, encoding: str | None) -> bool:
    return layout_of(file, folder_of(file), encoding) is not None


def layout_of(file: str, root: str, encoding: str | None) -> Layout | None:
    """None for any other list. One of `path|transcript` lines is an ordinary table."""
    start = list(itertools.islice(_rows(file, encoding), _SAMPLE))
    rows = [cells for _, _, cells in start if len(cells) > 1]
    if 2 * len(rows) <= len(start):
        return None
    if all(paths.has_suffix(cells[0], AUDIO_SUFFIXES) for cells in rows):
        has_two_texts = 2 * sum(len(cells) == 3 for cells in rows) > len(rows) and _are_both_texts(rows)
        return Layout("", "") if has_two_texts else None
    if 2 * sum(bool(_AUDIO.search(line)) for _, line, _ in start) >= len(start):
        return None
    ids = [cells[0].replace("\\", "/") for cells in rows]
    for suffix in _SUFFIXES:
        if folder := first_holding([paths.join(root, CLIPS), root], [name + suffix for name in ids]):
            return Layout(folder, suffix)
    return None


def entries(
    file: str, layout: Layout, columns: Columns, encoding: str | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    """The normalised transcript where there is one, unless `columns` or a header says otherwise."""
    rows = _rows(file, encoding)
    start = list(itertools.islice(rows, _SAMPLE))
    while len(start[0][2]) == 1 and not paths.isfile(
        paths.join(layout.folder, start[0][2][0] + layout.suffix)
    ):
        del start[0]  # a title
    header = start.pop(0)[2] if _HEADING.fullmatch(plain_name(start[0][2][0])) else []
    names = columns.split(",") if isinstance(columns, str) else list(columns or header)
    places = find_columns(names, _HEADINGS)
    if "text" not in places and not _are_both_texts([cells for _, _, cells in start]):
        number, line, _ = next(row for row in start if len(row[2]) == 3)
        advice = 'Name its columns, as in columns=("path", "speaker", "text").'
        raise line_error(file, number, "LJSpeech's id|transcript|normalised transcript", line, advice)
    width = len(names) or 3
    for number, line, cells in itertools.chain(start, rows):
        if not cells[0] or len(cells) > width or "|" not in line:
            advice = 'If it has more, name them, as in columns=("path", "text", "other", "other").'
            refuse(line_error(file, number, f"2 to {width} columns, parted by bars", line, advice))
            continue
        entry = {"text": "".join(cells[1:][-1:])}
        entry |= {name: "".join(cells[place : place + 1]) for name, place in places.items()}
        has_suffix = paths.has_suffix(cells[0], AUDIO_SUFFIXES)
        yield number, entry | {"path": cells[0] if has_suffix else cells[0] + layout.suffix}


def _rows(file: str, encoding: str | None) -> Iterator[tuple[int, str, list[str]]]:
    """Without empty cells at the end, or remarks."""
    for number, line in read_lines(file, encoding):
        if line.strip("| ") and not line.startswith(("# ", "sep=")):
            cells = cells_of(line, "|") if line[0] == '"' else map(_as_written, line.rstrip("| ").split("|"))
            yield number, line, list(cells)


def _as_written(cell: str) -> str:
    quoted = _CSV_QUOTED.fullmatch(cell := cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell


def _are_both_texts(rows: list[list[str]]) -> bool:
    """Other lists have a speaker, a duration or a translation in one of the two columns."""
    pairs = [cells[1:] for cells in rows if len(cells) == 3 and cells[1]]
    return 2 * sum(_is_spelt_out(a[:200].lower(), b[:200].lower()) for a, b in pairs) >= len(pairs)


def _is_spelt_out(written: str, spoken: str) -> bool:
    words = re.findall(r"[^\W\d]+", written)
    keeps_words = re.search(r"\d", written) and 2 * sum(word in spoken for word in words) >= len(words)
    return (
        bool(keeps_words)
        or (SequenceMatcher(None, written.split(), spoken.split()).ratio() >= 0.5)
        or (SequenceMatcher(None, written, spoken).ratio() > 0.7)
    )
