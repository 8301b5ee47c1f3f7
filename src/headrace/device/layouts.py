"""Where a batch keeps its samples.

An array has a row for each. A list or tuple may have an item for each, or hold fields, such as two views
of the whole batch. Each possible number of samples is tried, and the shapes usually allow only one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.core.errors import one_of, printable
from headrace.core.nest import PLAIN_TYPES, Path, field_name, is_flat
from headrace.device.parts import parts_of


class Ambiguous(ValueError):
    """The shapes allow two layouts. Another batch's may not."""


class _Mismatch(Exception):
    """A field, and its length, which is not the number of samples."""


@dataclass
class Layout:
    count: int
    paths: list[Path] = field(default_factory=list)  # of what has a row or an item for each sample
    holds_samples: dict[Path, bool] = field(default_factory=dict)  # for each list and tuple
    settings: int = 0  # how many lists of plain values are taken to be shared, like a size
    doubt: str | None = None  # why it must not be cut, although the count is certain

    def add(self, other: Layout) -> None:
        self.paths += other.paths
        self.holds_samples |= other.holds_samples
        self.settings += other.settings
        self.doubt = self.doubt or other.doubt


class Layouts:
    """Reads a series of batches. What one of them shows settles a later one whose lengths agree by chance."""

    def __init__(self, lists: str | None = None) -> None:
        if lists is not None:
            one_of("lists", lists, ("samples", "fields"))
        self._told = None if lists is None else lists == "samples"
        self._seen: dict[Path, bool] = {}

    def read(self, batch: Any) -> Layout:
        """Raises ValueError if no layout fits, or if two fit with different numbers of samples."""
        if _looks_like_samples(batch):
            if (holds_samples := self._seen.get((), self._told)) is None:
                raise Ambiguous(_question((), len(batch)))
            if holds_samples:
                return Layout(len(batch), [()])
        layout = self._choose(batch, list(self._possible(batch)))
        if not layout.count:
            raise ValueError("the batch is empty")
        if not layout.doubt:
            self._seen |= layout.holds_samples
        return layout

    def _possible(self, batch: Any) -> Iterator[Layout]:
        fields = list(_outer_fields(batch))
        if not fields:
            raise ValueError("the batch holds no array with a first axis, and no list of samples")
        arrays = [(path, part) for path, part in fields if not isinstance(part, (list, tuple))]
        first, part = (arrays or fields)[0]
        counts = [len(part)] if arrays else [n for _, part in fields for n in _lengths(part)]
        # A detector's batch: images and their targets side by side, as `zip(*samples)` leaves them.
        is_zipped = not arrays and len({_are_targets(part) for _, part in fields}) == 2
        mismatches = []
        for count in dict.fromkeys(counts):
            try:
                layout = self._cut(batch, (), count, bool(arrays), is_zipped)
            except _Mismatch as mismatch:
                mismatches.append(mismatch.args)
                continue
            if layout.paths:
                yield layout
                if is_zipped and self._told is None and layout.paths == [path for path, _ in fields]:
                    return
        if len(mismatches) == len(set(counts)):
            path, length = mismatches[0]
            raise ValueError(
                f"{_name(path)} has {length} rows, but {_name(first)} has {counts[0]}. Give every field a "
                "row for each sample (pad it, or make it a list), and keep what samples share out of the "
                "batch"
            )

    def _choose(self, batch: Any, layouts: list[Layout]) -> Layout:
        def objections(layout: Layout) -> tuple[int, int]:
            known = ((self._known(path), holds) for path, holds in layout.holds_samples.items())
            return layout.settings, sum(was not in (None, holds) for was, holds in known)

        if not layouts:
            raise ValueError("no field of the batch has a row or an item for each sample")
        best, *others = sorted(layouts, key=objections)
        for other in others:
            for path, holds in best.holds_samples.items() if objections(other) == objections(best) else ():
                items = _at(batch, path)
                if other.holds_samples.get(path) != holds and not is_flat(items):
                    raise Ambiguous(_question(path, len(items)))
        return best

    def _known(self, path: Path) -> bool | None:
        return self._seen.get(path, self._told if path else None)

    def _cut(self, nest: Any, path: Path, count: int, has_arrays: bool, is_zipped: bool) -> Layout:
        """The layout of a part of the batch, if there are `count` samples."""
        if _is_plain_list(nest):
            if len(nest) == count and self._seen.get(path, True):
                return Layout(count, [path], {path: True})
            return Layout(count, [], {path: False}, settings=1)
        if (parts := parts_of(nest)) is None:
            return _cut_leaf(nest, path, count)

        def as_fields() -> Layout:
            layout = Layout(count, [], {path: False} if isinstance(nest, (list, tuple)) else {})
            for key, part in parts.items():
                layout.add(self._cut(part, (*path, key), count, has_arrays, is_zipped))
            return layout

        if not _may_hold_samples(nest, path):
            return as_fields()
        fields = None
        with contextlib.suppress(_Mismatch):
            fields = as_fields()
        if fields and isinstance(nest, list) and (not fields.paths or any(map(_is_plain_list, nest))):
            fields = None  # such as each sample's tokens
        if len(nest) != count:
            if fields is None:
                raise _Mismatch(path, len(nest))
            return fields
        samples = Layout(count, [path], {path: True})
        if fields is None or fields.settings or not fields.paths:
            return samples
        if (known := self._known(path)) is not None:
            return samples if known else fields
        if is_zipped:
            return samples
        if has_arrays and isinstance(nest, tuple) and not _holds_records(nest):
            return fields
        samples.doubt = _question(path, count)
        return samples


def _cut_leaf(leaf: Any, path: Path, count: int) -> Layout:
    if _has_rows(leaf):
        if len(leaf) != count:
            raise _Mismatch(path, len(leaf))
        return Layout(count, [path])
    held = getattr(leaf, "__dict__", {}).values() if not hasattr(leaf, "shape") else ()
    if any(tuple(getattr(value, "shape", ()))[:1] == (count,) for value in held):
        raise ValueError(
            f"{_name(path)} is a {type(leaf).__name__}, whose arrays cannot be cut. Make it a dict or a "
            "dataclass, or give it `len` and slicing"
        )
    return Layout(count)


def _question(path: Path, length: int) -> str:
    return (
        f"{_name(path)} may hold {length} samples, or {length} fields with a row for each sample. "
        'Say which with lists="samples" or lists="fields"'
    )


def _name(path: Path) -> str:
    return printable(field_name(path)) if path else "the batch"


def _at(nest: Any, path: Path) -> Any:
    for key in path:
        nest = (parts_of(nest) or {})[key]
    return nest


def _outer_fields(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What may hold samples, without looking inside it."""
    if _is_plain_list(nest) or _may_hold_samples(nest, path):
        yield path, nest
    elif (parts := parts_of(nest)) is not None:
        for key, part in parts.items():
            yield from _outer_fields(part, (*path, key))
    elif _has_rows(nest):
        yield path, nest


def _lengths(items: Any) -> Iterator[int]:
    """Its own, and that of its first field, and so on inwards."""
    yield len(items)
    if isinstance(items, (list, tuple)):
        for _, inner in list(_outer_fields(items[0], (0,)))[:1]:
            yield from _lengths(inner)


def _has_rows(leaf: Any) -> bool:
    if hasattr(leaf, "shape"):
        return len(leaf.shape) > 0
    return type(leaf) not in PLAIN_TYPES and hasattr(leaf, "__len__") and hasattr(leaf, "__getitem__")


def _is_plain_list(nest: Any) -> bool:
    return isinstance(nest, (list, tuple)) and len(nest) > 0 and is_flat(nest)


def _may_hold_samples(nest: Any, path: Path) -> bool:
    """The outermost list is a tuple of fields, as DataLoaders give it."""
    if not (path and isinstance(nest, (list, tuple)) and nest):
        return False
    return isinstance(nest, list) or (type(nest) is tuple and _are_alike(nest))


def _looks_like_samples(batch: Any) -> bool:
    """Whether an outermost list could be samples that nothing has collated: records, pairs or pictures."""
    if not (isinstance(batch, list) and batch and _are_alike(batch)) or is_flat(batch):
        return False
    first = batch[0]
    if hasattr(first, "shape"):
        return len(batch) > 1 and len(first.shape) == 3 and first.shape[0] == 3
    if isinstance(first, (list, tuple)):
        kinds = {tuple(map(_kind, item)) for item in batch}
        return len(kinds) == 1 and len(batch) > 1 and (isinstance(first, tuple) or not _are_alike(first))
    return parts_of(first) is not None and len(batch) > 1


def _holds_records(items: Any) -> bool:
    return isinstance(items, (list, tuple)) and all(isinstance(item, Mapping) for item in items)


def _are_targets(items: Any) -> bool:
    """Records, or arrays of different lengths."""
    return _holds_records(items) or len({len(item) for item in items if _has_rows(item)}) > 1


def _are_alike(items: Any) -> bool:
    """A sample may lack a field, and the type of an empty array is arbitrary."""
    return (
        len({_kind(item) for item in items if item is not None and 0 not in getattr(item, "shape", ())}) < 2
    )


def _kind(item: Any) -> Any:
    return (len(item.shape), str(getattr(item, "dtype", ""))) if hasattr(item, "shape") else type(item)
