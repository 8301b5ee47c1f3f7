"""Gives a stage several samples for one, as a mosaic needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from headrace.core.context import current
from headrace.core.errors import add_note
from headrace.core.footprint import weigh
from headrace.core.keys import derive
from headrace.core.protocols import Partners, Stage
from headrace.plan.nodes import EpochKey, Map, Node
from headrace.plan.schedule import Order
from headrace.plan.stages import PlannedStage, Stages

# How many consecutive samples of a stream are each other's partners.
RUN = 64
_SALT = 0x9A27


class WithPartners(Map):
    """Partners are keyed draws from the parent, so a split never borrows from another."""

    def __init__(self, parent: Node, stage: PlannedStage, count: int) -> None:
        super().__init__(parent, stage)
        if parent.batched:
            raise ValueError(f"{stage.name} draws further samples, so it goes before .batch()")
        self._count = count
        routes = [route.stages[route.stages[0].is_lookup :] for route in parent.routes]
        is_users = any(each.is_users_code for stages in routes for each in stages)
        earlier = PlannedStage(
            EarlierStages(routes, getattr(stage.fn, "only_reads", None)),
            stage.number,
            "partners",
            is_users_code=is_users,
        )
        self.routes = tuple(
            replace(route, stages=(self._lookup(number), earlier, stage))
            for number, route in enumerate(parent.routes)
        )

    def over(self, parent: Node) -> Map:
        return WithPartners(parent, self.stage, self._count)

    def _lookup(self, route: int) -> PlannedStage:
        return PlannedStage(partial(self._read, route), 0, "source", is_lookup=True)

    def _read(self, route: int, index: int) -> list[tuple[int, Any]]:
        """Each one's route, and its record or, where only the user's code can tell that, its index."""
        context, routes = current(), self.parent.routes
        key, found = context.key(), [(route, index)]
        drawn = [derive(key, number) % self.parent.length for number in range(self._count)]
        others, indices = Order(self.parent, EpochKey(context.seed, context.epoch), block=0).at_each(drawn)
        found += zip(map(routes.index, others), indices, strict=True)
        return [
            (number, _result_of(first, at) if (first := routes[number].stages[0]).is_lookup else at)
            for number, at in found
        ]


def _result_of(stage: PlannedStage, value: Any) -> Any:
    result = stage.outcome(value, stage.fn(value))
    return weigh(result, copy=True)[0] if stage.shares_results else result


class EarlierStages(Stage):
    """Stands for the maps before a stage with partners, which run only for those that it reads."""

    def __init__(self, routes: list[Stages], lent_field: str | None) -> None:
        self._routes, self._lent_field = routes, lent_field

    def wrapped(self) -> list[Any]:
        return [stage.fn for stages in self._routes for stage in stages]

    def __call__(self, entries: list[tuple[int, Any]]) -> Sequence[Any]:
        return _Samples([(self._routes[route], value) for route, value in entries], self._lent_field)


class _Samples(Partners):
    def __init__(self, entries: list[tuple[Stages, Any]], lent_field: str | None) -> None:
        self._given, self._entries, self._lent_field = entries, list(entries), lent_field
        self._conditions: list[Callable[[], bool]] = []

    def held(self) -> bool:
        if all(holds() for holds in self._conditions):
            return True
        self._entries, self._lent_field, self._conditions = list(self._given), None, []
        current().generator = current().numbers = None  # so that it draws the same again
        return False

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[each] for each in range(len(self))[number]]
        (stages, value), context = self._entries[number], current()
        before = context.position, context.stage_number, context.generator, context.numbers
        context.position = derive(context.position, number, _SALT) if number else context.position
        try:
            for stage in stages:
                context.stage_number, context.generator, context.numbers = stage.number, None, None
                if self._lent_field and stage is stages[-1] and stage.run_many:
                    value = stage.outcome(value, stage.fn.lend(value, self._lent_field, self._conditions))
                else:
                    value = _result_of(stage, value)
        except Exception as error:
            add_note(error, f"headrace: in {stage.name}" + ", for a partner of this sample" * bool(number))
            raise
        finally:
            context.position, context.stage_number, context.generator, context.numbers = before
        self._entries[number] = (), value
        return value


class AmongThemselves(Stage):
    """For a run of a stream's samples: each with its partners."""

    is_built_in = gives_several = True

    def __init__(self, count: int) -> None:
        self._count = count

    def __call__(self, run: list[Any]) -> list[list[Any]]:
        draws = current().draws()
        return [[sample, *(run[draws.below(len(run))] for _ in range(self._count))] for sample in run]
