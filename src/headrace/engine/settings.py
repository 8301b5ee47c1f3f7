"""A loader's choices, checked once."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

from headrace.core.errors import one_of, whole_number


@dataclass(frozen=True)
class Settings:
    seed: int
    workers: int
    executor: str
    on_error: str
    max_failures: int
    timeout: float | None
    # The drop-ins' `timeout`: how long the consumer may wait for one batch.
    patience: float | None = None
    # The readers' buffer size: how many single samples may be ahead of the consumer.
    ahead: int | None = None
    # For the drop-ins: multiprocessing's context, and whether the processes outlast their epoch.
    start_method: Any = None
    keeps_workers: bool = True

    def __post_init__(self) -> None:
        for name in ("seed", "workers", "max_failures"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        one_of("executor", self.executor, ("auto", "threads", "processes", "inline", "ray"))
        one_of("on_error", self.on_error, ("raise", "drop", "replace"))
        timeout: object = self.timeout
        if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
            raise ValueError(f"timeout must be a positive number of seconds, or None, not {timeout!r}")

    @property
    def has_gaps(self) -> bool:
        """Whether a stream leaves out the samples that fail."""
        return self.on_error != "raise"

    @property
    def inline(self) -> bool:
        return self.executor == "inline" or self.workers == 0
