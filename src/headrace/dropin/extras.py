"""The methods that the drop-ins add to their originals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from headrace.dropin.driver import Driver
from headrace.engine.run.stats import Stats
from headrace.engine.schedule.failures import Failure


class _Failures:
    """The latest 1,000 samples that were dropped or replaced."""

    # Unlike a property, it gives way to a subclass's own attribute of that name.
    def __get__(self, loader: Any, kind: type | None = None) -> list[Failure]:
        return [] if loader is None else list(loader._driver_type.of(loader).resources.failures)


class Extras:
    _driver_type: ClassVar[type[Driver]]
    num_workers: int
    failures = _Failures()

    @classmethod
    def lend_to(cls, original: type) -> None:
        """For `headrace run`. Trainers look for these methods to see whether a loader can resume."""
        for name in ("_driver_type", "stats", "state_dict", "load_state_dict"):
            setattr(original, name, getattr(cls, name))
        original.failures = _Failures()  # type: ignore[attr-defined]

    def _keep_options(
        self,
        memory: int | str | None,
        on_error: str | None,
        max_failures: int | None,
        sample_timeout: float | None,
        fuse: bool | None,
    ) -> None:
        # Lightning rebuilds a loader from public attributes that are named like its arguments.
        self.memory, self.on_error = memory, on_error
        self.max_failures, self.sample_timeout, self.fuse = max_failures, sample_timeout, fuse
        self._driver_type.of(self).settings()

    def stats(self) -> Stats:
        """Memory, time per stage and the bottleneck, over all epochs so far."""
        return self._driver_type.of(self).resources.stats(self.num_workers)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, and what decided the epoch's order, as JSON values."""
        return self._driver_type.of(self).state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved place."""
        self._driver_type.of(self).load_state_dict(state_dict)
