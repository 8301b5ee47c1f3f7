"""All that a section's workers may be asked to run, and how that reaches another interpreter."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from headrace.core.context import activated
from headrace.core.errors import add_note
from headrace.core.holdings import Holdings
from headrace.engine.execute import pickling
from headrace.engine.execute.context import TaskContext
from headrace.engine.schedule.task import Task
from headrace.io import options
from headrace.plan.stages import Ending, PlannedStage, Stages


@dataclass
class Code:
    """Tasks that travel refer to its routes and endings by number."""

    routes: list[Stages]
    endings: list[Ending]
    # Called with the worker's number. Without it, generators are keyed by sample.
    set_up: Callable[[int], None] | None = None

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
                    inputs[number] = route[0].fn(inputs[number])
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


class Shipment(NamedTuple):
    data: bytes
    # Those that loading it will import.
    modules: list[str]


def ship(code: Code, with_surroundings: bool) -> Shipment:
    """The code as it is now, with the variables that it names in the user's modules and classes."""
    holdings = Holdings(code.functions)
    variables = [(owner, name, vars(owner)[name]) for owner, name in holdings.variables]
    variables = [entry for entry in variables if _is_state(*entry) and pickling.can_dump(entry)]
    surroundings = (os.getcwd(), sys.path, sys.argv, dict(os.environ)) if with_surroundings else None
    try:
        data, modules = pickling.dump_code((code.remote(), variables, options.storage_options()))
    except Exception as error:
        culprit = next((s.name for s in code.stages if not pickling.can_dump(s)), "the pipeline")
        add_note(
            error,
            f"headrace: {culprit} cannot be sent to worker processes. Create what it holds (a file, a lock, "
            'a connection) on first use, or use executor="threads".',
        )
        raise
    imported = sorted(name for name in holdings.imports if name)
    return Shipment(pickling.dump_code((surroundings, data))[0], [*modules, *imported])


def unload(data: bytes) -> tuple[Code, list[Any]]:
    """In the worker: the code, and the generators that it holds."""
    surroundings, data = pickling.load_code(data)
    if surroundings:
        folder, sys.path[:], sys.argv[:], variables = surroundings
        os.chdir(folder)
        os.environ.update(variables)
    code, variables, storage_options = pickling.load_code(data)
    options.adopt(storage_options)
    for owner, name, value in variables:
        with contextlib.suppress(AttributeError, TypeError):  # such as an enumeration's members
            setattr(owner, name, value)
    return code, Holdings(code.functions).generators


def _is_state(owner: Any, name: str, value: Any) -> bool:
    """Whether importing its owner might give another value. What is sent by value has its own already."""
    is_definition = isinstance(value, (ModuleType, type, FunctionType)) or hasattr(type(value), "__get__")
    return pickling.is_sent_by_name(owner) and not is_definition and type(value) is not object
