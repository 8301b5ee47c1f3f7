"""`Pipeline`: an immutable description of what to load from data with random access."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.core.errors import add_note, whole_number
from headrace.core.keys import derive
from headrace.plan import nodes
from headrace.plan.evaluate import evaluate
from headrace.plan.permutation import Indices, permute
from headrace.plan.schedule import Order, describe_record
from headrace.plan.stages import Batching, Stage
from headrace.plan.stream import Stream

_SPLIT_SALT = 0x5917


class Pipeline:
    """What to load from anything with `len` and `[i]`. Every method returns a new pipeline."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Pipeline):
            data = data._node
        if isinstance(data, nodes.Node):
            self._node: nodes.Node = data
        elif isinstance(data, (str, bytes)) or hasattr(data, "__fspath__"):
            raise TypeError("Pipeline takes samples, not a path. Use hr.sources.image_list or image_folder.")
        elif hasattr(data, "__len__") and hasattr(data, "__getitem__"):
            self._node = nodes.Source(data)
        else:
            raise TypeError(
                f"Pipeline needs len(data) and data[i], which {type(data).__name__} does not offer. "
                "For a generator, use hr.Stream(function_that_returns_it)."
            )

    def __len__(self) -> int:
        return self._node.length

    def __repr__(self) -> str:
        return f"<Pipeline of {len(self):,} {'batches' if self._node.batched else 'samples'}>"

    def __iter__(self) -> Iterator[Any]:
        return (evaluate(self._node, i) for i in range(len(self)))

    @overload
    def __getitem__(self, which: int | np.integer) -> Any: ...
    @overload
    def __getitem__(self, which: slice | Sequence[int] | NDArray[Any]) -> Pipeline: ...
    def __getitem__(self, which: Any) -> Any:
        """One element, loaded now; or a fixed subset, given a slice, indices or a boolean mask."""
        length = len(self)
        if isinstance(which, Integral):
            if not -length <= int(which) < length:
                raise IndexError(f"index {which} is outside a pipeline of length {length}")
            return evaluate(self._node, int(which) % length)
        if isinstance(which, slice):
            which = range(length)[which]
            return Pipeline(nodes.Take(self._node, which))
        return Pipeline(nodes.Take(self._node, _as_indices(which, length)))

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names by label, or () if the source has none."""
        origins = [route.origin for route in self._node.routes]
        found = {
            Pipeline(origin.parent).classes
            if isinstance(origin, nodes.Batch)
            else tuple(getattr(origin.data, "classes", ()))
            for origin in origins
        }
        if len(found) > 1:
            raise ValueError("the concatenated sources have different classes, so their labels disagree")
        return found.pop()

    def select(self, predicate: Callable[[Any], Any]) -> Pipeline:
        """Keep the records for which `predicate` is true. It runs now, once over the source."""
        if self._node.batched or self._node.last_stage_number:
            raise ValueError(
                ".select() chooses by a source's records, so it goes before .map() and .batch(). "
                "To choose by loaded samples, use .filter()."
            )
        core, rewrap = _peel(self._node)
        if not core.stable:
            raise ValueError(
                "these records change every epoch: call .select() before .sample() or .shuffle()"
            )
        keep = np.zeros(core.length, bool)
        order = Order(core, nodes.EpochKey(), block=4096)
        for position in range(core.length):
            (route,), (index,) = order.span(position, position + 1)
            try:
                keep[position] = bool(predicate(route.stages[0].fn(index)))
            except Exception as error:
                add_note(error, f"headrace: select failed on {describe_record(route, index)}")
                raise
        return Pipeline(rewrap(nodes.Take(core, np.flatnonzero(keep).astype(np.int64))))

    def shuffle(self, *, seed: int | None = None) -> Pipeline:
        """Permute the positions anew each epoch. `seed` overrides the loader's."""
        return Pipeline(nodes.Shuffle(self._node, None if seed is None else whole_number("seed", seed)))

    def map(self, fn: Callable[[Any], Any]) -> Pipeline:
        """Transform each sample or, after `.batch`, each batch."""
        return Pipeline(nodes.Map(self._node, Stage.of("map", fn, self._node.last_stage_number + 1)))

    def filter(self, predicate: Callable[[Any], Any]) -> Stream:
        """Keep the loaded samples for which `predicate` is true. The length is then unknown."""
        return Stream(self._node).filter(predicate)

    def batch(
        self, size: int, drop_last: bool = False, collate: Callable[[list[Any]], Any] | None = None
    ) -> Pipeline:
        """Group `size` consecutive samples. `collate` turns their list into the batch."""
        if self._node.batched:
            raise ValueError("this pipeline is already batched")
        batching = Batching(size, drop_last, collate, self._node.last_stage_number + 1)
        return Pipeline(nodes.Batch(self._node, batching))

    def split(self, *fractions: float, seed: int = 0) -> tuple[Pipeline, ...]:
        """Disjoint random parts, the same in every epoch and run. The fractions add up to 1."""
        if len(fractions) < 2 or min(fractions) < 0 or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
            raise ValueError(f".split() takes two or more fractions that add up to 1, not {fractions}")
        core, rewrap = _peel(self._node)
        if not core.stable:
            raise ValueError("these records change every epoch: call .split() before .sample() or .shuffle()")
        key = derive(whole_number("seed", seed), _SPLIT_SALT)
        mixed = permute(np.arange(core.length, dtype=np.int64), core.length, key)
        cuts = np.rint(np.cumsum(fractions[:-1]) * core.length).astype(int)
        return tuple(Pipeline(rewrap(nodes.Take(core, np.sort(part)))) for part in np.split(mixed, cuts))

    def sample(self, weights: ArrayLike, n: int | None = None, *, seed: int | None = None) -> Pipeline:
        """Draw `n` elements (default: as many as there are) with replacement, anew each epoch."""
        chances = np.asarray(weights, np.float64)
        if chances.shape != (len(self),):
            raise ValueError(f".sample() needs {len(self)} weights, one each, but got shape {chances.shape}")
        if not np.isfinite(chances).all() or (chances < 0).any() or not chances.any():
            raise ValueError("weights must be finite, none negative and not all zero")
        count = len(self) if n is None else whole_number("n", n)
        own_seed = None if seed is None else whole_number("seed", seed)
        if not self._node.stable:
            raise ValueError(
                "a shuffle moves records away from their weights; .sample() needs none, as it draws at random"
            )
        return Pipeline(nodes.Sample(self._node, chances, count, own_seed))


def node_of(pipeline: Pipeline) -> nodes.Node:
    return pipeline._node


def concat(*pipelines: Pipeline) -> Pipeline:
    """One pipeline after another. Each keeps its own maps."""
    if not pipelines or not all(isinstance(part, Pipeline) for part in pipelines):
        raise TypeError("concat takes one or more pipelines: hr.concat(a, b)")
    parts = [part._node for part in pipelines]
    if len({part.batched for part in parts}) > 1:
        raise ValueError("cannot concatenate a batched pipeline with one that is not")
    return Pipeline(nodes.Concat(parts))


def _peel(node: nodes.Node) -> tuple[nodes.Node, Callable[[nodes.Node], nodes.Node]]:
    """The node under any trailing maps and shuffles, and a function that puts them back on another."""
    layers: list[nodes.Map | nodes.Shuffle] = []
    while isinstance(node, (nodes.Map, nodes.Shuffle)):
        layers.append(node)
        node = node.parent

    def rewrap(core: nodes.Node) -> nodes.Node:
        for layer in reversed(layers):
            if isinstance(layer, nodes.Map):
                core = nodes.Map(core, layer.stage)
            else:
                core = nodes.Shuffle(core, layer.seed)
        return core

    return node, rewrap


def _as_indices(which: Any, length: int) -> Indices:
    chosen = np.asarray(which)
    if chosen.dtype == bool and chosen.shape == (length,):
        return np.flatnonzero(chosen).astype(np.int64)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise TypeError(f"a pipeline takes an index, a slice, a list of indices or {length} booleans")
    indices = chosen.astype(np.int64)
    outside = indices[(indices < -length) | (indices >= length)]
    if outside.size:
        raise IndexError(f"index {outside[0]} is outside a pipeline of length {length}")
    indices[indices < 0] += length
    return indices
