"""What is wrong in a user's files. Sources raise the first fault; `headrace check` collects them all."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from headrace.core.errors import log, printable, without_credentials

LONGEST_URL = 8192


@dataclass(frozen=True)
class Finding:
    kind: str
    file: str
    line: int  # 0 if it has none
    text: str
    # The record that it concerns, if one was made.
    index: int | None = None

    def __post_init__(self) -> None:
        for name in ("file", "text"):
            object.__setattr__(self, name, without_credentials(getattr(self, name)))

    @property
    def place(self) -> str:
        return f"{self.file} line {self.line}" if self.line else self.file

    def __str__(self) -> str:
        return printable(f"{self.place}: {self.text}")


class BadInput(ValueError):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding

    def of_record(self, index: int) -> BadInput:
        return BadInput(replace(self.finding, index=index))


def bad_input(file: str, line: int, text: str, kind: str = "bad record") -> BadInput:
    return BadInput(Finding(kind, file, line, text))


def excerpt(text: str, most: int) -> str:
    """Its start. Credentials go first, since they cannot be recognised once they are cut."""
    return without_credentials(text[: most + LONGEST_URL])[:most]


def line_error(file: str, number: int, expected: str, line: str, advice: str = "") -> BadInput:
    shown = excerpt(line, 201)
    shown = shown if len(shown) <= 200 else shown[:200] + "..."
    return bad_input(file, number, f"expected {expected}, but found {shown!r}. {advice}".rstrip())


@dataclass
class Collected:
    findings: list[Finding] = field(default_factory=list)
    files_read: set[str] = field(default_factory=set)


_collected: ContextVar[Collected | None] = ContextVar("findings", default=None)


@contextmanager
def collecting() -> Iterator[Collected]:
    """Inside, sources leave out bad records and list them here."""
    found = Collected()
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


def is_collecting() -> bool:
    return _collected.get() is not None


def refuse(error: BadInput) -> None:
    """Raise it, unless findings are being collected."""
    if not is_collecting():
        raise error from None
    remark(error.finding)


def remark(finding: Finding) -> None:
    if (found := _collected.get()) is not None:
        found.findings.append(finding)


def note_reading(file: str) -> None:
    if (found := _collected.get()) is not None:
        found.files_read.add(file)


def warn(text: str) -> None:
    """A summary for those who are not collecting the findings themselves."""
    if not is_collecting():
        log.warning("headrace: %s", printable(text))
