"""`Pipeline`: an immutable description of what to load from data with random access."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.adapters import for_pipeline
from headrace.cache.stage import Cached
from headrace.collate.pad import Pad
from headrace.core.described import Described
from headrace.core.errors import whole_number
from headrace.core.keys import derive
from headrace.core.protocols import Stage
from headrace.engine.execute.evaluate import evaluate
from headrace.plan import nodes
from headrace.plan.buckets import Buckets, Limits
from headrace.plan.examples import Examples
from headrace.plan.metadata import length_reader, over_records
from headrace.plan.mixing import Mix, Turns
from headrace.plan.partners import WithPartners
from headrace.plan.permutation import Indices, permute
from headrace.plan.schedule import POSITIONS_PER_STEP
from headrace.plan.stages import Batching, PlannedStage
from headrace.plan.stream import Mixture, Stream, is_batched, length_of, maps_of, origin_of

_SPLIT_SALT = 0x5917


class Pipeline:
    """What to load from anything with `len` and `[i]`. Every method returns a new pipeline."""

    def __init__(self, data: Any) -> None:
        data = data._node if isinstance(data, Pipeline) else for_pipeline(data)
        if isinstance(data, nodes.Node):
            self._node: nodes.Node = data
        elif isinstance(data, (str, bytes)) or hasattr(data, "__fspath__"):
            raise TypeError("Pipeline takes samples, not a path. Use hr.sources.image_list or image_folder.")
        elif hasattr(data, "__len__") and hasattr(data, "__getitem__"):
            self._node = nodes.Data(data)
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
        return _common_classes(sources_of(self._node))

    @property
    def info(self) -> dict[str, Any]:
        """What the source counted as it read its files, such as the boxes that it clipped or dropped."""
        first, *others = sources_of(self._node)
        if others:
            raise ValueError("this pipeline joins several sources: ask each for its info")
        return dict(getattr(first, "read_info", {}))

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
        keep = np.fromiter(over_records(core, lambda record: bool(predicate(record)), "select"), bool)
        return Pipeline(rewrap(nodes.Take(core, np.flatnonzero(keep).astype(np.int64))))

    def shuffle(self, *, seed: int | None = None) -> Pipeline:
        """Permute the positions anew each epoch. `seed` overrides the loader's."""
        return Pipeline(nodes.Shuffle(self._node, None if seed is None else whole_number("seed", seed)))

    def repeat(self, times: int) -> Pipeline:
        """Each element that many times in a row. The maps draw anew for each."""
        return Pipeline(nodes.Repeat(self._node, whole_number("times", times, 1)))

    def map(self, fn: Callable[[Any], Any]) -> Pipeline:
        """Transform each sample or, after `.batch`, each batch."""
        if isinstance(fn, Stage) and fn.gives_several:
            return Stream(self._node).map(fn)  # type: ignore[return-value]
        stage = PlannedStage.of("map", fn, self._node.last_stage_number + 1, Examples(self._node))
        if isinstance(fn, Stage) and fn.partners:
            return Pipeline(WithPartners(self._node, stage, fn.partners))
        return Pipeline(nodes.Map(self._node, stage))

    def cache(self, folder: str | os.PathLike[str], *, key: Any = None) -> Pipeline:
        """Keep each sample, as the maps so far make it, in files under `folder`. None may be random.

        A change to a record, to a file that it names, or to the maps makes it anew. `key` stands for what
        your functions refer to: their globals, mutable values in closures, and what cannot be compared.
        """
        if self._node.batched:
            raise ValueError(".cache() keeps samples, so it goes before .batch()")
        if os.path.isfile(folder := os.path.expanduser(folder)):
            raise NotADirectoryError(f".cache() takes a folder, but {folder!r} is a file")
        return Pipeline(Cached(self._node, os.path.abspath(folder), key))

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

    def bucket(
        self,
        length: str | Callable[[Any], float],
        max_padded: float,
        collate: Callable[[list[Any]], Any] | None = None,
        *,
        max_size: int | None = None,
        max_waste: float = 0.1,
        seed: int | None = None,
    ) -> Pipeline:
        """Batches of similar length whose count x longest is at most `max_padded`, shuffled each epoch.

        `length` is a field of the source's records, or a function of one; it is read now, and no map runs.
        At most `max_waste` of an epoch is padding. `collate` is `hr.Pad()` by default.
        """
        if self._node.batched:
            raise ValueError("this pipeline is already batched")
        if not isinstance(max_padded, Real) or not 0 < max_padded < math.inf:
            raise ValueError(f"max_padded must be a positive number in the length's unit, not {max_padded!r}")
        if not isinstance(max_waste, Real) or not 0 <= max_waste <= 1:
            raise ValueError(f"max_waste must be a share from 0 to 1, not {max_waste!r}")
        size = POSITIONS_PER_STEP if max_size is None else whole_number("max_size", max_size, 1)
        parent, shuffle_seed = _without_shuffles(self._node)
        if not parent.stable:
            raise ValueError(
                ".bucket() plans from records that are the same in every epoch, and shuffles them itself: "
                "it cannot follow .sample(), or shuffles inside hr.concat() or hr.mix()"
            )
        lengths = np.fromiter(over_records(parent, length_reader(length, max_padded), "bucket"), np.float64)
        batching = Batching(1, False, collate or Pad(), parent.last_stage_number + 1)
        own_seed = shuffle_seed if seed is None else whole_number("seed", seed)
        limits = Limits(float(max_padded), size, float(max_waste))
        return Pipeline(Buckets(parent, batching, lengths, limits, own_seed))

    def split(self, *fractions: float, seed: int = 0) -> tuple[Pipeline, ...]:
        """Disjoint random parts, the same in every epoch and run. The fractions add up to 1."""
        if len(fractions) < 2 or min(fractions) < 0 or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
            raise ValueError(f".split() takes two or more fractions that add up to 1, not {fractions}")
        core, rewrap = _peel(self._node)
        if not core.stable:
            raise ValueError("these records change every epoch: call .split() before .sample() or .shuffle()")
        key = derive(whole_number("seed", seed), _SPLIT_SALT)
        mixed = permute(np.arange(core.length, dtype=np.int64), core.length, key)
        cuts = np.rint(np.cumsum(fractions[:-1]) * core.length).astype(np.int64)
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


def sources_of(node: nodes.Node) -> list[Any]:
    """The data under a node, each once."""
    found: dict[int, Any] = {}
    for route in node.routes:
        origin = route.origin
        for data in sources_of(origin.parent) if isinstance(origin, nodes.Batch) else [origin.data]:
            found[id(data)] = data
    return list(found.values())


def concat(*pipelines: Pipeline) -> Pipeline:
    """One pipeline after another. Each keeps its own maps."""
    if not pipelines or not all(isinstance(part, Pipeline) for part in pipelines):
        raise TypeError("concat takes one or more pipelines: hr.concat(a, b)")
    parts = [part._node for part in pipelines]
    if len({part.batched for part in parts}) > 1:
        raise ValueError("cannot concatenate a batched pipeline with one that is not")
    _require_same_classes(pipelines)
    return Pipeline(nodes.Concat(parts))


@overload
def mix(parts: Sequence[Pipeline], weights: ArrayLike | None = None, *, seed: int = 0) -> Pipeline: ...  # type: ignore[overload-overlap]
@overload
def mix(parts: Sequence[Pipeline | Stream], weights: ArrayLike | None = None, *, seed: int = 0) -> Stream: ...
def mix(parts: Sequence[Any], weights: ArrayLike | None = None, *, seed: int = 0) -> Pipeline | Stream:
    """Samples from the parts in the proportions of `weights`, which are equal by default.

    Each part keeps its own maps and order. An epoch lasts until every part has been seen whole, and those
    that end sooner start again. It is a pipeline if all the parts are.
    """
    kinds = Pipeline, Stream
    if not isinstance(parts, Sequence) or not parts or not all(isinstance(part, kinds) for part in parts):
        raise TypeError("mix takes a list of pipelines or streams: hr.mix([a, b], weights=[0.7, 0.3])")
    shares = np.ones(len(parts)) if weights is None else np.asarray(weights, np.float64)
    if shares.shape != (len(parts),):
        raise ValueError(f"mix needs {len(parts)} weights, one for each part, but got shape {shares.shape}")
    if not np.isfinite(shares).all() or (shares < 0).any() or not shares.any():
        raise ValueError("weights must be finite, none negative and not all zero")
    streams = [part if isinstance(part, Stream) else Stream(part._node) for part in parts]
    if len(set(map(is_batched, streams))) > 1:
        raise ValueError("cannot mix a batched part with one that is not: batch the mix, or every part")
    used = np.flatnonzero(shares).tolist()
    if empty := [number for number in used if length_of(streams[number]) == 0]:
        raise ValueError(f"part {empty[0]} of the mix is empty, so it cannot have its weight. Leave it out.")
    _require_same_classes([parts[number] for number in used])
    turns = Turns((shares[used] / shares.max()).tolist(), whole_number("seed", seed))
    if all(isinstance(part, Pipeline) for part in parts):
        return Pipeline(Mix([parts[number]._node for number in used], turns))
    chosen = [streams[number] for number in used]
    sources = [data for part in chosen for data in _sources_under(part, True)]
    return Stream(Mixture(chosen, turns, partial(_common_classes, sources)))


def _require_same_classes(parts: Sequence[Pipeline | Stream]) -> None:
    # A function of the user's may have numbered a part's labels anew.
    sources = [data for part in parts for data in _sources_under(part, False)]
    _common_classes([d for d in sources if callable(d) or getattr(d, "has_class_names", False)])


def _sources_under(part: Pipeline | Stream, with_own_maps: bool) -> list[Any]:
    """`with_own_maps` says whether those count too that a function of the user's follows."""
    origin = part._node if isinstance(part, Pipeline) else origin_of(part)
    maps = [] if isinstance(part, Pipeline) else maps_of(part)
    if isinstance(origin, nodes.Node):
        maps += [stage for route in origin.routes for stage in route.stages[1:] if not stage.is_filter]
    if not (with_own_maps or all(isinstance(stage.fn, Described) for stage in maps)):
        return []
    if isinstance(origin, Mixture):
        return [data for inner in origin.parts for data in _sources_under(inner, with_own_maps)]
    return sources_of(origin) if isinstance(origin, nodes.Node) else [origin]


def _common_classes(sources: Sequence[Any]) -> tuple[str, ...]:
    found = [tuple(getattr(data, "classes", ())) for data in sources]
    longest = max(found, key=len, default=())
    for classes in found:
        for label, (own, other) in enumerate(zip(classes, longest, strict=False)):
            if own != other:
                raise ValueError(
                    f"the joined sources have different classes: label {label} is {own!r} in one and "
                    f"{other!r} in another. Pass the same classes= to each, or relabel a part in a map."
                )
    return longest


def _peel(node: nodes.Node) -> tuple[nodes.Node, Callable[[nodes.Node], nodes.Node]]:
    """The node under any trailing maps and shuffles, and a function that puts them back on another."""
    layers: list[nodes.Map | nodes.Shuffle] = []
    while isinstance(node, (nodes.Map, nodes.Shuffle)):
        layers.append(node)
        node = node.parent

    def rewrap(core: nodes.Node) -> nodes.Node:
        for layer in reversed(layers):
            core = layer.over(core) if isinstance(layer, nodes.Map) else nodes.Shuffle(core, layer.seed)
        return core

    return node, rewrap


def _without_shuffles(node: nodes.Node) -> tuple[nodes.Node, int | None]:
    """The node less its trailing shuffles, and the last one's seed."""
    if not isinstance(node, (nodes.Map, nodes.Shuffle)):
        return node, None
    parent, seed = _without_shuffles(node.parent)
    return (node.over(parent), seed) if isinstance(node, nodes.Map) else (parent, node.seed)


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
