"""What a loader measured, and what that says about its bottleneck."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from time import perf_counter

from headrace.core.errors import printable
from headrace.core.sizes import format_size
from headrace.engine.memory.notes import NoteStore
from headrace.engine.schedule.task import Figures

_NEGLIGIBLE_WAIT = 0.05


@dataclass(frozen=True)
class Stats:
    """A loader's figures over all its epochs so far. `print` shows them."""

    memory_limit: int
    held_bytes: int
    peak_bytes: int
    user_bytes: int  # delivered arrays that are still alive; outside the budget
    workers: int
    batches: int
    samples: int
    failures: int
    seconds: float  # inside epochs
    wait_seconds: float  # the part of that which the training loop spent waiting for data
    stage_seconds: dict[str, float]  # summed over workers; "stage/part" is included in "stage"
    bottleneck: str
    index_bytes: int = 0  # the part of held_bytes that is the JPEG index
    index_is_full: bool = False
    mapped_bytes: int = 0  # the files of .cache, whose pages the system can take back; outside the budget

    @property
    def samples_per_second(self) -> float:
        return self.samples / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        rows = {
            "delivered": f"{self.samples:,} samples in {self.seconds:.1f} s "
            f"({self.samples_per_second:,.0f}/s), {self.failures:,} failed",
            "memory": f"{format_size(self.held_bytes)} now, {format_size(self.peak_bytes)} at peak, "
            f"of {format_size(self.memory_limit)}; your batches hold {format_size(self.user_bytes)} more",
            "waited": f"{self.wait_seconds:.1f} s for data",
        }
        if self.index_bytes or self.index_is_full:
            advice = (
                "; the rest does not fit. Set HEADRACE_CACHE to a folder to keep all of it, between runs too."
            )
            rows["index"] = f"{format_size(self.index_bytes)} of that memory" + advice * self.index_is_full
        if self.mapped_bytes:
            rows["cache"] = f"{format_size(self.mapped_bytes)} on disk, mapped outside the budget"
        lines = [f"{name:<11}{text}" for name, text in rows.items()]
        for i, (stage, seconds) in enumerate(self.stage_seconds.items()):
            name = "  " + stage.rpartition("/")[2] if "/" in stage else stage
            each = seconds / max(self.samples, 1) * 1e6
            lines.append(f"{'' if i else 'per sample':<11}{each:>9,.1f} us  {printable(name)}")
        return "\n".join([*lines, self.bottleneck])


class Meter:
    """The running totals. Workers add theirs under the budget's lock; reading takes no lock."""

    def __init__(self) -> None:
        self.batches = self.samples = self.failures = 0
        self.wait_seconds = self.first_wait_seconds = self.blocked_seconds = 0.0
        self.stage_seconds: defaultdict[str, float] = defaultdict(float)
        self.part_seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._busy_seconds = self._cpu_seconds = self._past_seconds = 0.0
        self._running: set[int] = set()
        # Whether its consumer is another loader, and not the training loop.
        self.is_inner = False
        # Warnings, and whether each has been given.
        self.notices: dict[str, bool] = {}
        self.findings: dict[tuple[str, str], float] = {}
        self._since = 0.0

    @property
    def seconds(self) -> float:
        """A clock that runs only inside epochs."""
        return self._past_seconds + (perf_counter() - self._since if self._running else 0.0)

    def epoch_began(self, run: int) -> None:
        if not self._running:
            self._since = perf_counter()
        self._running.add(run)

    def epoch_ended(self, run: int) -> None:
        if self._running == {run}:
            self._past_seconds, self._running = self.seconds, set()
        self._running.discard(run)

    def add(self, figures: Figures) -> None:
        for name, spent in figures.times.items():
            self.stage_seconds[name] += spent
        for part, spent in figures.parts.items():
            self.part_seconds[part] += spent
        self._busy_seconds += figures.seconds
        self._cpu_seconds += figures.cpu_seconds
        self.blocked_seconds += figures.blocked_seconds
        for text in figures.notices:
            self.notices.setdefault(text, False)
        for finding, amount in figures.findings.items():
            self.findings[finding] = max(amount, self.findings.get(finding, amount))

    def read(self, notes: NoteStore, workers: int) -> Stats:
        seconds, pool = self.seconds, notes.account.pool
        stages, parts = dict(self.stage_seconds), dict(self.part_seconds)
        table = {}
        for stage, spent in stages.items():
            table[stage] = spent
            table.update({f"{stage}/{part}": time for (of, part), time in parts.items() if of == stage})
        return Stats(
            memory_limit=notes.account.budget.limit,
            held_bytes=(held := pool.used + pool.idle_bytes),
            peak_bytes=max(pool.peak, held),
            user_bytes=pool.lent_bytes,
            workers=workers,
            batches=self.batches,
            samples=self.samples,
            failures=self.failures,
            seconds=seconds,
            wait_seconds=self.wait_seconds,
            stage_seconds=table,
            bottleneck=self._bottleneck(seconds, stages, parts, workers),
            index_bytes=notes.account.used,
            index_is_full=notes.is_full,
        )

    def _bottleneck(
        self, seconds: float, stages: dict[str, float], parts: dict[tuple[str, str], float], workers: int
    ) -> str:
        if not self.samples or not stages:
            return "Nothing has been delivered yet."
        waiting = self.wait_seconds / seconds
        # No loader can hide the wait for an epoch's first batch.
        later_wait = self.wait_seconds - self.first_wait_seconds
        if later_wait < _NEGLIGIBLE_WAIT * seconds and waiting < 0.5:
            return f"The training loop is the bottleneck: it waited for data {waiting:.0%} of the time."
        lead = f"The loop waited {waiting:.0%} of the time, and the bottleneck is"
        if self.blocked_seconds > self._busy_seconds / 3:
            return f"{lead} the memory budget, which kept workers idle; raise memory=."
        stage = max(stages, key=stages.__getitem__)
        own_parts = {part: spent for (of, part), spent in parts.items() if of == stage}
        mostly = f", mostly {max(own_parts, key=own_parts.__getitem__)}" if own_parts else ""
        share = stages[stage] / max(sum(stages.values()), 1e-9)
        if stage == "generator":
            advice = "it runs in one thread, so move its heavy work into .map()"
        elif not workers:
            advice = "it runs inline, so workers would help"
        elif self._cpu_seconds < 0.7 * self._busy_seconds:
            advice = "its workers often wait, for storage (add workers) or for the GIL or a core (do not)"
        else:
            advice = f"it keeps {workers} worker{'s' * (workers != 1)} busy, so more cores would help"
        return f"{lead} {printable(stage)} ({share:.0%} of the work{mostly}); {advice}."
