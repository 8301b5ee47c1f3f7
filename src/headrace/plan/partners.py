"""Gives a stage several records for one sample, as a mosaic needs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from headrace.core.context import current
from headrace.core.footprint import weigh
from headrace.core.keys import derive
from headrace.plan.nodes import Data, EpochKey, Map, Node
from headrace.plan.schedule import Order
from headrace.plan.stages import PlannedStage


class WithPartners(Map):
    """Partners are keyed draws from the parent, so a split never borrows from another."""

    def __init__(self, parent: Node, stage: PlannedStage, count: int) -> None:
        super().__init__(parent, stage)
        if parent.last_stage_number or not all(route.stages[0].is_lookup for route in parent.routes):
            raise ValueError(
                f"{stage.name} draws further records, so it must be the first map over a list or a source"
            )
        self._count = count
        self.routes = tuple(
            replace(route, stages=(self._lookup(route.stages[0]), stage)) for route in parent.routes
        )

    def over(self, parent: Node) -> Map:
        return WithPartners(parent, self.stage, self._count)

    def _lookup(self, own: PlannedStage) -> PlannedStage:
        return replace(own, fn=partial(self._read, own), run_many=None, shares_results=False)

    def _read(self, own: PlannedStage, index: int) -> list[Any]:
        context = current()
        order = Order(self.parent, EpochKey(context.seed, context.epoch), block=0)
        found = [(own, index)]
        for number in range(self._count):
            route, other = order.at(derive(context.key(), number) % self.parent.length)
            assert isinstance(route.origin, Data)
            found.append((route.stages[0], other))
        return [weigh(stage.fn(at), copy=stage.shares_results)[0] for stage, at in found]
