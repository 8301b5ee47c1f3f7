"""All that a section's workers may be asked to run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from headrace.core.context import activated
from headrace.core.footprint import weigh
from headrace.core.holdings import Holdings
from headrace.engine.execute.context import Keyed, TaskContext
from headrace.engine.schedule.task import Task
from headrace.plan.stages import Ending, PlannedStage, Stages


@dataclass
class Code:
    """Tasks that travel refer to its routes and endings by number."""

    routes: list[Stages]
    endings: list[Ending]
    # Called with the worker's number. Without it, generators are keyed by sample.
    set_up: Callable[[int], None] | None = None
    # How many of a stream's earlier sections have code of the user's, whose draws must not come again.
    salt: int = 0

    def keyed(self) -> Keyed:
        return Keyed(Holdings(self.functions).generators, self.salt)

    @property
    def stages(self) -> list[PlannedStage]:
        parts = [*map(_remote_part, self.routes), *(ending.all_stages for ending in self.endings)]
        return list(dict.fromkeys(stage for part in parts for stage in part))

    @property
    def functions(self) -> list[Any]:
        return [stage.fn for stage in self.stages if stage.is_users_code]

    @property
    def has_users_code(self) -> bool:
        return bool(self.functions)

    @property
    def has_maps(self) -> bool:
        return any(map(_remote_part, self.routes))

    def remote(self) -> Code:
        """Without the look-ups, whose data stay here."""
        return replace(self, routes=list(map(_remote_part, self.routes)))

    def pack(self, task: Task, count: int, context: TaskContext) -> Task:
        """The task's first samples, with their records in place of their indices."""
        inputs, routes = list(task.inputs[:count]), task.routes[:count]
        context.stage_number, context.attempt = 0, task.attempt
        with activated(context):
            for number, (route, context.position) in enumerate(zip(routes, task.positions, strict=False)):
                if route and route[0].is_lookup:
                    record = route[0].fn(inputs[number])  # pickling would keep what records share
                    inputs[number] = weigh(record, copy=True)[0] if route[0].shares_results else record
        numbers: Any = [self._numbers[route] for route in routes]
        ending: Any = self._numbers[task.ending] if task.ending and count >= len(task.inputs) else None
        return replace(
            task, inputs=inputs, routes=numbers, positions=task.positions[:count], ending=ending, earlier={}
        )

    def unpack(self, task: Any) -> Task:
        ending = None if task.ending is None else self.endings[task.ending]
        unpacked: Task = replace(task, routes=[self.routes[number] for number in task.routes], ending=ending)
        return unpacked

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {part: number for parts in (self.routes, self.endings) for number, part in enumerate(parts)}


def _remote_part(route: Stages) -> Stages:
    return route[1:] if route and route[0].is_lookup else route
