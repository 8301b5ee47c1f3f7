"""A pipeline's tree. Each node turns positions in an epoch into routes and record indices."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import path_hint, without_credentials
from headrace.core.footprint import weigh
from headrace.core.keys import derive, hash_each
from headrace.core.protocols import Group, Source
from headrace.plan.permutation import Indices, permute
from headrace.plan.stages import Batching, PlannedStage


@dataclass(frozen=True)
class EpochKey:
    """Keys the order of one epoch. `salt` tells one tree's shuffles apart."""

    seed: int = 0
    epoch: int = 0
    salt: int = 0
    # Not 0 once a part of a mix has started again.
    lap: int = 0

    def for_stage(self, own_seed: int | None) -> int:
        if own_seed is None:
            return derive(self.seed, self.epoch, self.salt)
        return derive(own_seed, self.epoch, self.lap) if self.lap else derive(own_seed, self.epoch)

    def in_lap(self, lap: int) -> EpochKey:
        return replace(self, lap=derive(self.lap, lap)) if lap else self

    def below(self, branch: int = 0) -> EpochKey:
        return replace(self, salt=derive(self.salt, branch))


@dataclass(frozen=True, eq=False)
class Route:
    """Where an element comes from, and the stages that it then passes through."""

    origin: Data | Batch
    stages: tuple[PlannedStage, ...]
    # Set inside a subset, whose members must not change with the epoch.
    frozen: bool = False


class Node(ABC):
    length: int
    routes: tuple[Route, ...]
    # Whether a position holds the same record in every epoch.
    stable: bool

    @abstractmethod
    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        """For each position: which of `routes` it takes, and its index in that route's origin."""

    @abstractmethod
    def signature(self) -> str:
        """What decides the order, so that a state is never resumed on another."""

    @property
    def batched(self) -> bool:
        return isinstance(self.routes[0].origin, Batch)

    @property
    def last_stage_number(self) -> int:
        return max(
            route.stages[-1].number if route.stages else route.origin.last_stage_number
            for route in self.routes
        )


class Data(Node):
    """A source, or anything else with `len` and `[i]`."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.length = len(data)
        is_source = isinstance(data, Source)
        is_lookup = is_source or type(data) in (list, tuple, range, np.ndarray, np.memmap)
        read = PlannedStage(
            *(data.__getitem__, 0, "source"),
            is_users_code=not is_lookup,
            shares_results=not is_source and type(data) is not range,
            is_lookup=is_lookup,
            run_many=self._read_many if is_lookup else None,
        )
        self.routes = (Route(self, (read,)),)
        self.stable = True

    def _read_many(self, indices: list[int], group: Group) -> list[Any]:
        if isinstance(self.data, Source):
            return self.data.read_many(indices)
        return [weigh(self.data[index], copy=True)[0] for index in indices]

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        return np.zeros_like(positions), positions

    def signature(self) -> str:
        return str(self.length)

    def describe(self, index: int) -> str:
        if isinstance(self.data, Source) and (place := self.data.describe_record(index)):
            return f"index {index}, {place}"
        # Only a list is safe to look into: any other __getitem__ may be what failed.
        if isinstance(self.data, (list, tuple)) and index < len(self.data):
            record = self.data[index]
            if isinstance(record, str) or hasattr(record, "__fspath__"):
                record = {"path": without_credentials(str(record))[:300]}
            return f"index {index}{path_hint(record)}"
        return f"index {index}"


class Batch(Node):
    # Whether a state counts its batches, since they are no consecutive runs of the parent's samples.
    counts_steps = False

    def __init__(self, parent: Node, batching: Batching) -> None:
        self.parent = parent
        self.batching = batching
        self.length = batching.count(parent.length)
        self.routes = (Route(self, ()),)
        self.stable = parent.stable

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        return np.zeros_like(positions), positions

    def signature(self) -> str:
        return f"batch({self.parent.signature()},{self.batching.size},{self.length})"

    def members(self, index: int, key: EpochKey) -> tuple[Node, int, int]:
        """A node, and the start and count of that batch's positions in it. Substitutes come from it too."""
        start = index * self.batching.size
        return self.parent, start, min(self.batching.size, self.parent.length - start)

    @property
    def last_stage_number(self) -> int:
        return self.batching.number


class Map(Node):
    def __init__(self, parent: Node, stage: PlannedStage) -> None:
        self.parent = parent
        self.stage = stage
        self.length = parent.length
        self.routes = tuple(replace(route, stages=(*route.stages, stage)) for route in parent.routes)
        self.stable = parent.stable

    def over(self, parent: Node) -> Map:
        """The same on another parent."""
        return Map(parent, self.stage)

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        return self.parent.resolve(positions, key)

    def signature(self) -> str:
        return self.parent.signature()


class Shuffle(Node):
    def __init__(self, parent: Node, seed: int | None) -> None:
        self.parent = parent
        self.seed = seed
        self.length = parent.length
        self.routes = parent.routes
        self.stable = False

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        return self.parent.resolve(permute(positions, self.length, key.for_stage(self.seed)), key.below())

    def signature(self) -> str:
        return f"shuffle({self.parent.signature()},{self.seed})"


class Repeat(Node):
    def __init__(self, parent: Node, times: int) -> None:
        self.parent, self._times = parent, times
        self.length, self.routes, self.stable = parent.length * times, parent.routes, parent.stable

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        return self.parent.resolve(positions // self._times, key)

    def signature(self) -> str:
        return f"repeat({self.parent.signature()},{self._times})"


class Sample(Node):
    def __init__(self, parent: Node, weights: NDArray[np.float64], count: int, seed: int | None) -> None:
        self.parent = parent
        self.seed = seed
        self.length = count
        self.routes = parent.routes
        self.stable = False
        self._bounds = np.cumsum(weights / weights.max())
        self._bounds /= self._bounds[-1]
        self._checksum = zlib.crc32(self._bounds.data)

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        uniform = (hash_each(positions, key.for_stage(self.seed)) >> np.uint64(11)) / float(1 << 53)
        drawn = np.searchsorted(self._bounds, uniform, side="right").astype(np.int64)
        return self.parent.resolve(drawn, key)

    def signature(self) -> str:
        return f"sample({self.parent.signature()},{self.length},{self._checksum},{self.seed})"


class Take(Node):
    """A subset. It reads its parent as p[i] does, so that its members never change."""

    def __init__(self, parent: Node, chosen: Indices | range) -> None:
        self.parent = parent
        self.length = len(chosen)
        self.routes = tuple(replace(route, frozen=True) for route in parent.routes)
        self.stable = True
        self._chosen = chosen
        self._identity = chosen if isinstance(chosen, range) else zlib.crc32(chosen.data)

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        chosen = self._chosen
        picked = chosen.start + chosen.step * positions if isinstance(chosen, range) else chosen[positions]
        return self.parent.resolve(picked, EpochKey())

    def signature(self) -> str:
        return f"take({self.parent.signature()},{self._identity})"


class Concat(Node):
    def __init__(self, parts: Sequence[Node]) -> None:
        self.parts = parts
        self._starts = np.cumsum([0, *(part.length for part in parts)], dtype=np.int64)
        self._first_routes = np.cumsum([0, *(len(part.routes) for part in parts)])
        self.length = int(self._starts[-1])
        self.routes = tuple(route for part in parts for route in part.routes)
        self.stable = all(part.stable for part in parts)

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        routes, indices = np.empty_like(positions), np.empty_like(positions)
        owners = np.searchsorted(self._starts, positions, side="right") - 1
        for number in set(owners.tolist()):
            mine = owners == number
            local = positions[mine] - self._starts[number]
            own_routes, indices[mine] = self.parts[number].resolve(local, key.below(number))
            routes[mine] = own_routes + self._first_routes[number]
        return routes, indices

    def signature(self) -> str:
        return f"concat({','.join(part.signature() for part in self.parts)})"
