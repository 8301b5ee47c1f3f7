"""Lines of text, however the file was saved."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from headrace.core.errors import printable

LONGEST_LINE = 1 << 20
_CHUNK = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# Joined files leave byte order marks in mid-file, and DOS editors a Ctrl-Z at the end.
_BLANKS = " \t\r\n\f\v\ufeff\u00a0\u3000\x1a"


def line_error(file: str, number: int, expected: str, line: str, advice: str = "") -> ValueError:
    shown = line if len(line) <= 200 else line[:200] + "..."
    return ValueError(
        f"{printable(file)} line {number}: expected {expected}, but found {shown!r}. {advice}".rstrip()
    )


def read_lines(file: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number."""
    encoding = encoding or _detect_encoding(file)
    with open(file, encoding=encoding, errors="replace", newline=None) as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise line_error(file, number, f"at most {LONGEST_LINE:,} characters", line[:40])
            if "\0" in line:
                raise line_error(file, number, "text", line[:40], "Is this the list file?")
            if "\ufffd" in line:
                raise line_error(file, number, f"{encoding} text", line.strip(), "Pass the file's encoding=.")
            if line := line.strip(_BLANKS):
                yield number, line


def _detect_encoding(file: str) -> str:
    with open(file, "rb") as raw:
        start = raw.read(4096)
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 4 and min(even, odd) <= len(start) // 32:
        return "utf-16-le" if odd > even else "utf-16-be"
    if _decodes(file, "utf-8"):
        return "utf-8"
    return "gb18030" if _decodes(file, "gb18030") and not _looks_western(file) else "utf-8"


def _decodes(file: str, encoding: str) -> bool:
    try:
        with open(file, encoding=encoding) as text:
            while text.read(_CHUNK):
                pass
    except UnicodeError:
        return False
    return True


def _looks_western(file: str) -> bool:
    """An accented letter and the plain one after it pass for one character of GBK, but for a rare one."""
    common = rare = 0
    with open(file, encoding="gb18030") as text:
        while common + rare < 1000 and (chunk := text.read(_CHUNK)):
            for character in set(chunk):
                if not character.isascii():
                    is_common = bool(character.encode("gb2312", "ignore"))
                    common, rare = common + is_common, rare + (not is_common)
    return rare > common
