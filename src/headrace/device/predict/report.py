"""A plan's figures, as data and as a table."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from headrace.core.errors import printable
from headrace.core.sizes import format_size
from headrace.device.predict.timeline import EVALUATION


@dataclass(frozen=True)
class Remedy:
    change: str
    peak: int | None  # None if the model does not work with the change
    fits: bool
    how: str


@dataclass(frozen=True)
class Report:
    """Sizes are in bytes. `memory`, `fits` and `max_batch` are None unless a memory was given."""

    batch_size: int
    method: str
    peak: int
    peak_phase: str
    phases: dict[str, int]
    parts: dict[str, int]
    layers: dict[str, int]
    memory: int | None
    margin: float
    fits: bool | None
    max_batch: int | None
    remedies: list[Remedy]
    notes: list[str]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        where = f"{self.peak_phase}; {self.method}"
        yield f"Batch size {self.batch_size} peaks at {format_size(self.peak)} ({where})."
        if EVALUATION in self.phases and len(self.phases) > 1:
            training = max(peak for phase, peak in self.phases.items() if phase != EVALUATION)
            evaluation = self.phases[EVALUATION]
            yield f"Training needs {format_size(training)}, and evaluation {format_size(evaluation)}."
        if self.memory is not None:
            verdict = "fits" if self.fits else "does not fit"
            largest = f"The largest batch that does is {self.max_batch}."
            yield (
                f"It {verdict} in {format_size(self.memory)} with a margin of {self.margin:.0%}. "
                + (largest if self.max_batch else "Not even one sample does.")
            )
        for title, sizes in (("At the peak", self.parts), ("Layers that hold most", self.layers)):
            rows = [
                (name, format_size(size), f"{size / max(self.peak, 1):4.0%}") for name, size in sizes.items()
            ]
            yield from _table(title, rows)
        if self.remedies:
            yield from _table(
                "What would need less" if self.fits else "What would make it fit",
                [
                    (
                        r.change,
                        "" if r.peak is None else format_size(r.peak),
                        "fits" if r.fits else "no  ",
                        r.how,
                    )
                    for r in self.remedies
                ],
            )
        yield ""
        yield from (textwrap.fill(note, 100) for note in self.notes)


def _table(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    yield f"\n{title}"
    width = max((len(printable(row[0])) for row in rows), default=0)
    for name, size, *middle, last in rows:
        start = "  ".join(["", printable(name).ljust(max(width, 28)), size.rjust(10), *middle, ""])
        yield start + f"\n{' ' * len(start)}".join(map(printable, last.split("\n")))
