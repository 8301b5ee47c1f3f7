"""Text, however the file was saved. Every source reads through here."""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections.abc import Iterator

from headrace.core.errors import log, printable, without_credentials
from headrace.files import paths
from headrace.text.findings import LONGEST_URL, bad_input, excerpt, line_error, note_reading

LONGEST_LINE = 1 << 20
_CHUNK = 1 << 18
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_NOT_TEXT = {b"PK\x03\x04": "a zip archive or a workbook", b"\x1f\x8b": "compressed with gzip"}
# Joined files leave byte order marks in mid-file, and DOS editors a Ctrl-Z at the end.
BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\x1a"
_guessed: set[tuple[str, str]] = set()


def read_chunks(file: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """The text in pieces, with "\\n" for every line ending, and the line that each piece starts in."""
    encoding, number, previous = encoding or detect_encoding(file), 1, ""
    note_reading(file)
    require_known(encoding)
    with paths.open_text(file, encoding, "headrace-mark") as text:
        while chunk := text.read(_CHUNK):
            for sign, expected, advice in (
                ("\0", "text", "Is this the list file?"),
                (_UNDECODABLE, f"{encoding} text", "Pass the file's encoding=, such as 'cp1252'."),
            ):
                if (at := chunk.find(sign)) >= 0:
                    line = _around(previous + chunk, len(previous) + at)
                    raise line_error(file, number + chunk.count("\n", 0, at), expected, line, advice)
            yield number, chunk
            number, previous = number + chunk.count("\n"), chunk[-LONGEST_URL:]


def _around(text: str, at: int) -> str:
    """A little of the line that has a bad character there."""
    before = text[max(at - LONGEST_URL, 0) : at].rpartition("\n")[2]
    line = without_credentials(before + text[at : at + LONGEST_URL].partition("\n")[0])
    end = line.find(text[at]) + 20 if text[at] in line else len(line)
    return line[:end][-60:].replace(_UNDECODABLE, "\ufffd")


def read_blocks(file: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each ending in "\\n", with the number of the first."""
    rest, following = "", 1
    for number, chunk in read_chunks(file, encoding):
        text = rest + chunk
        first_end = text.find("\n")
        if (first_end if first_end >= 0 else len(text)) > LONGEST_LINE:
            raise line_error(file, number, f"at most {LONGEST_LINE:,} characters", excerpt(text, 40))
        block, ending, rest = text.rpartition("\n")
        if ending:
            yield number, block + ending
        following = number + chunk.count("\n") if rest else 0
    if rest:
        yield following, rest + "\n"


def read_lines(file: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    for first, block in read_blocks(file, encoding):
        for number, line in enumerate(block.split("\n"), first):
            if line := line.strip(BLANKS):
                yield number, line


def read_text(file: str, encoding: str | None = None, most: int = 1 << 26) -> str:
    """The whole of a file that is meant to be small."""
    chunks = []
    for _, chunk in read_chunks(file, encoding):
        chunks.append(chunk)
        if len(chunks) * _CHUNK > most:
            raise bad_input(file, 0, f"has more than {most:,} characters, the limit for a file of its kind")
    return "".join(chunks).lstrip("\ufeff")


def detect_encoding(file: str) -> str:
    with paths.open_binary(file) as raw:
        start = raw.read(4096)
    for mark, what in _NOT_TEXT.items():
        if start.startswith(mark):
            raise bad_input(file, 0, f"is {what}, not text. Unpack it, or save it as CSV.")
    if encoding := evident_encoding(start):
        return encoding
    if _decodes(file, "utf-8"):
        is_gbk = _mixes_scripts(start) and _decodes(file, "gb2312")
    else:
        is_gbk = _decodes(file, "gb18030") and not _looks_western(file)
    if is_gbk:
        _warn_of_guess(file)
    return "gb18030" if is_gbk else "utf-8"


def evident_encoding(start: bytes) -> str | None:
    """What a byte order mark says, or the zeros of UTF-16."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 8 and 8 * min(even, odd) <= max(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def require_known(encoding: str) -> None:
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is unknown: try 'gbk', 'cp1252' or 'utf-16'") from None


def _warn_of_guess(file: str) -> None:
    """Once for a folder's files of one suffix, of which an annotated set has thousands."""
    kind = paths.without_query(paths.dirname(paths.abspath(file))), paths.suffix(file)
    if kind not in _guessed:
        _guessed.add(kind)
        log.warning(
            "headrace: %s is read as GBK, which is a guess. Pass encoding='gbk' if it is right, or else the "
            "true one, such as 'cp949' for Korean, 'cp932' for Japanese or 'big5'.",
            printable(file),
        )


def _decodes(file: str, encoding: str) -> bool:
    try:
        with paths.open_text(file, encoding, newline="") as text:
            while text.read(_CHUNK):
                pass
    except UnicodeError:
        return False
    return True


def _mixes_scripts(start: bytes) -> bool:
    """A few words of GBK can be valid UTF-8 too, but then have letters of two alphabets side by side."""
    runs = re.findall("[^\0-\x7f]+", start.decode("utf-8", "ignore"))
    if any(max(run) > "\u07ff" for run in runs):
        return False
    scripts = ({unicodedata.name(c, "").split(" ")[0] for c in run if c.isalpha()} for run in runs)
    return any(len(found & {"LATIN", "GREEK", "CYRILLIC", "ARMENIAN", "HEBREW"}) > 1 for found in scripts)


def _looks_western(file: str) -> bool:
    """An accented letter and the plain one after it pass for one character of GBK, but for a rare one."""
    common = rare = 0
    with paths.open_text(file, "gb18030") as text:
        while common + rare < 1000 and (chunk := text.read(_CHUNK)):
            for character in set(chunk):
                if not character.isascii():
                    is_common = bool(character.encode("gb2312", "ignore"))
                    common, rare = common + is_common, rare + (not is_common)
    return rare > common


# No decoder gives a lone surrogate, whereas a transcript may really hold U+FFFD.
_UNDECODABLE = "\udfff"
codecs.register_error("headrace-mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))
