"""The methods that the drop-ins add to their originals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from headrace.dropin.driver import Driver
from headrace.engine.run.stats import Stats
from headrace.engine.schedule.failures import Failure


class Extras:
    _driver_type: ClassVar[type[Driver]]
    num_workers: int

    def _keep_options(
        self,
        memory: int | str | None,
        on_error: str | None,
        max_failures: int | None,
        sample_timeout: float | None,
    ) -> None:
        # Lightning rebuilds a loader from public attributes that are named like its arguments.
        self.memory, self.on_error = memory, on_error
        self.max_failures, self.sample_timeout = max_failures, sample_timeout
        self._driver_type.of(self).settings()

    @property
    def failures(self) -> list[Failure]:
        """The latest 1,000 samples that were dropped or replaced."""
        return list(self._driver_type.of(self).resources.failures)

    def stats(self) -> Stats:
        """Memory, time per stage and the bottleneck, over all epochs so far."""
        return self._driver_type.of(self).resources.stats(self.num_workers)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, and what decided the epoch's order, as JSON values."""
        return self._driver_type.of(self).state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue from a saved place."""
        self._driver_type.of(self).load_state_dict(state_dict)
