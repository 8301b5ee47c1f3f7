"""Text in pieces, lines or whole. Every source reads through here."""

from __future__ import annotations

import codecs
import contextlib
import io
from collections.abc import Iterator

import webencodings

from headrace.io import paths
from headrace.parsing.findings import BadInput, bad_input, excerpt, line_error, note_reading

LONGEST_LINE = 1 << 20
_CHUNK = 1 << 18
_PACKED = {b"PK\x03\x04": "a zip archive or a workbook", b"\x1f\x8b": "compressed with gzip"}
# Joined files leave byte order marks in mid-file, and DOS editors a Ctrl-Z at the end.
BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\x1a"


def decoder_for(encoding: str | None) -> webencodings.IncrementalDecoder | codecs.IncrementalDecoder:
    """Strict: by the byte order mark, or else by this codec of Python's, or else as UTF-8."""
    require_known(encoding := encoding or "utf-8")
    codec = codecs.lookup(encoding)
    if codec.name.startswith("utf-32"):  # the web knows no UTF-32, and would take its mark for UTF-16's
        return codec.incrementaldecoder("strict")
    return webencodings.IncrementalDecoder(webencodings.Encoding(codec.name, codec), errors="strict")


def encoding_of(file: str, encoding: str | None) -> str:
    """The codec by which it is read. With this one, a byte order mark is a character."""
    decoder = decoder_for(encoding)
    with paths.open_binary(file) as raw, contextlib.suppress(UnicodeError):
        decoder.decode(raw.read(4))
    chosen = getattr(decoder, "encoding", None)
    return str(chosen.codec_info.name) if chosen else encoding or "utf-8"


def require_known(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise ValueError(f"encoding={encoding!r} is unknown: try 'gbk', 'cp1252' or 'utf-16'") from None


def read_chunks(file: str, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """The text in pieces, with "\\n" for every line ending, and the line that each piece starts in."""
    decoder, endings, number = decoder_for(encoding), io.IncrementalNewlineDecoder(None, True), 1
    note_reading(file)
    with paths.open_binary(file) as raw:
        at_end = False
        while not at_end:
            at_end = not (data := raw.read(_CHUNK))
            try:
                chunk = endings.decode(decoder.decode(data, at_end), at_end)
            except UnicodeDecodeError as error:
                number += endings.decode(
                    error.object[: error.start].decode(error.encoding, "replace"), True
                ).count("\n")
                raise _not_text(file, number, encoding, data, error.object[error.start]) from None
            except UnicodeError:  # "utf-16" without its mark
                raise _not_text(file, number, encoding, data, data[0] if data else 0) from None
            if (zero := chunk.find("\0")) >= 0:
                raise _not_text(file, number + chunk.count("\n", 0, zero), encoding, data, 0)
            if chunk:
                yield number, chunk
            number += chunk.count("\n")


def _not_text(file: str, line: int, encoding: str | None, data: bytes, byte: int) -> BadInput:
    for mark, what in _PACKED.items():
        if data.startswith(mark):
            return bad_input(file, 0, f"is {what}, not text. Unpack it, or save it as CSV.")
    examples = "'gbk', 'cp949', 'cp932' or 'cp1252'" if byte else "'utf-16-le' or 'utf-32'"
    problem = f"expected {encoding or 'utf-8'} text, but found the byte {byte:#04x}."
    return bad_input(file, line, f"{problem} If this is a text file, pass its encoding=, such as {examples}.")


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
    chunks, length = [], 0
    for _, chunk in read_chunks(file, encoding):
        chunks.append(chunk)
        if (length := length + len(chunk)) > most:
            raise bad_input(file, 0, f"has more than {most:,} characters, the limit for a file of its kind")
    return "".join(chunks).lstrip("\ufeff")
