"""How many bytes a sample or a batch keeps alive, and how a sample comes to own them."""

from __future__ import annotations

import contextlib
import gc
import math
import sys
from collections import deque
from collections.abc import Callable, Mapping
from copy import copy as shallow_copy
from dataclasses import is_dataclass
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.nest import Path, is_flat, map_leaves, rebuild, refill
from headrace.core.references import is_installed
from headrace.core.tensors import is_numeric, is_tensor, to_array

# Returns the array's row of the batch, filled, if it has one.
Placer = Callable[[Path, NDArray[Any]], NDArray[Any] | None]

_NUMBER_BYTES, _HEADER_BYTES = 32, 128
_NUMBERS = frozenset({int, float, bool, type(None), np.int64, np.int32, np.float64, np.float32})
# Smaller arrays are cheaper to stack at the end than to place one by one.
_SMALLEST_PLACED = 1 << 14
# A view that wastes less than this is not worth copying.
_SLACK_BYTES = 4096
_DEEPEST = 8


def root_of(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def weigh(sample: Any, copy: bool = False, place: Placer | None = None, path: Path = ()) -> tuple[Any, int]:
    """The sample and its size, less what was placed. Views of much larger arrays are replaced by copies.

    With `copy`, nothing that the result holds can be changed through the sample.
    """
    kind = type(sample)
    if kind in _NUMBERS:
        return sample, _NUMBER_BYTES
    if kind is str or kind is bytes:
        return sample, sample.__sizeof__()
    if kind is np.ndarray or isinstance(sample, np.ndarray):
        return _weigh_array(sample, copy, place, path)
    if len(path) > 4 * _DEEPEST:  # it may hold itself
        return sample, sys.getsizeof(sample)
    if kind is dict or isinstance(sample, Mapping):
        total, fields, is_new = _HEADER_BYTES, {}, copy
        for key, value in sample.items():
            fields[key], size = weigh(value, copy, place, (*path, key))
            total += size + (len(key) if isinstance(key, (str, bytes)) else _NUMBER_BYTES)
            is_new = is_new or fields[key] is not value
        return refill(sample, fields) if is_new else sample, total
    if isinstance(sample, (tuple, list)):
        if is_flat(sample):
            size = sys.getsizeof(sample) + sum(map(sys.getsizeof, sample))
            return shallow_copy(sample) if copy and isinstance(sample, list) else sample, size
        total, items, is_new = _HEADER_BYTES, [], copy and isinstance(sample, list)
        for number, value in enumerate(sample):
            item, size = weigh(value, copy, place, (*path, number))
            items.append(item)
            total, is_new = total + size, is_new or item is not value
        return rebuild(sample, items) if is_new else sample, total
    if is_tensor(sample):
        return _weigh_tensor(sample, copy, place, path)
    sample = _owned_object(sample, copy, path)
    return sample, _object_bytes(sample, {})


def _weigh_array(array: NDArray[Any], copy: bool, place: Placer | None, path: Path) -> tuple[Any, int]:
    size = array.nbytes
    if place and size >= _SMALLEST_PLACED and is_numeric(array) and (row := place(path, array)) is not None:
        return row, 0
    if array.dtype.hasobject:
        size = _object_bytes(array, {})
    if (copy and (array.flags.writeable or array.base is not None)) or _is_wasteful(array):
        array = _own_copy(array)
    return array, size + _HEADER_BYTES


def _is_wasteful(array: Any) -> bool:
    if not isinstance(array, np.ndarray) or array.base is None:
        return False
    alive = _bytes_behind(array)
    return alive is None or alive > array.nbytes + max(_SLACK_BYTES, array.nbytes // 8)


def _own_copy(array: NDArray[Any]) -> NDArray[Any]:
    return np.array(array, subok=not isinstance(array, np.memmap))


def without_wasteful_views(batch: Any) -> Any:
    """Like `weigh`, for a batch. Views of the loader's own buffers stay."""

    def detach(_: object, leaf: Any) -> Any:
        wasteful = _is_wasteful(leaf) and not hasattr(root_of(leaf).base, "leased_bytes")
        return _own_copy(leaf) if wasteful else leaf

    return map_leaves(detach, batch)


def _bytes_behind(view: NDArray[Any]) -> int | None:
    """The size of the memory that a view keeps alive, or None if its owner does not say."""
    root = root_of(view)
    owner: Any = root.base
    if isinstance(owner, memoryview):
        owner = owner.obj
    if owner is None:
        return root.nbytes
    if isinstance(owner, (bytes, bytearray)):
        return len(owner)
    size: int | None = getattr(owner, "leased_bytes", None)
    return size


def _tensor_bytes(tensor: Any) -> int:
    if hasattr(tensor, "element_size"):
        return math.prod(tensor.shape) * int(tensor.element_size())
    return int(getattr(tensor, "nbytes", 0))


def _weigh_tensor(tensor: Any, copy: bool, place: Placer | None, path: Path) -> tuple[Any, int]:
    size = alive = _tensor_bytes(tensor)
    if place and size >= _SMALLEST_PLACED and is_numeric(array := to_array(tensor)):
        assert array is not None
        if (row := place(path, array)) is not None:
            return row, 0
    if hasattr(tensor, "untyped_storage") and not tensor.is_sparse:  # torch
        alive = tensor.untyped_storage().nbytes()
    elif hasattr(tensor, "_holder_size"):  # Paddle
        alive = tensor._holder_size()
    elif not hasattr(tensor, "clone"):  # JAX's and Arrow's cannot change
        return tensor, max(size, _arrow_bytes(tensor) or 0) + _HEADER_BYTES
    elif hasattr(tensor, "inplace_version"):  # an older Paddle cannot say what a slice keeps alive
        copy = True
    if copy or alive > size + max(_SLACK_BYTES, size // 8):
        tensor = tensor.clone()
    return tensor, size + _HEADER_BYTES


def _owned_object(value: Any, copy: bool, path: Path) -> Any:
    kind = type(value)
    if kind.__module__.startswith("pandas.") and hasattr(value, "iloc"):
        return value.copy()  # a slice keeps its whole frame alive
    if isinstance(value, deque) and copy:
        return deque(weigh(list(value), copy, None, path)[0], value.maxlen)
    if isinstance(value, (bytearray, set)) or (hasattr(kind, "getbands") and not getattr(value, "fp", None)):
        return shallow_copy(value) if copy else value
    is_record = is_dataclass(kind) or kind is SimpleNamespace
    # Below a plain object, others of its kind may be a whole data set.
    is_users = copy and _INSIDE not in path and not is_installed(kind) and not hasattr(kind, "__del__")
    if callable(value):
        return value
    fields = {name: getattr(value, name) for name in _field_names(value)}
    if is_record or is_users:
        owned = weigh(fields, copy, None, path if is_record else (*path, _INSIDE))[0]
    else:
        owned = fields | {name: _own_copy(part) for name, part in fields.items() if _is_wasteful(part)}
        copy = False
    with contextlib.suppress(Exception):  # what cannot be copied is kept
        if fields and (copy or any(owned[name] is not fields[name] for name in fields)):
            if (clone := shallow_copy(value)) is not value:
                for name, part in owned.items():
                    object.__setattr__(clone, name, part)
            return clone
    return value


_INSIDE = object()


def _field_names(value: Any) -> list[str]:
    slots = getattr(type(value), "__slots__", ())
    return [*getattr(value, "__dict__", ()), *(n for n in slots if n[:2] != "__" and hasattr(value, n))]


def _arrow_bytes(value: Any) -> int | None:
    """A slice keeps its table's buffers alive."""
    return value.get_total_buffer_size() if hasattr(type(value), "get_total_buffer_size") else None


def _object_bytes(value: Any, seen: dict[int, Any], depth: int = _DEEPEST) -> int:
    """All that an object leads to, short of code."""
    if id(value) in seen or callable(value) or isinstance(value, ModuleType):
        return 0
    seen[id(value)] = value
    parts: Any = ()
    if isinstance(value, np.ndarray):
        root = root_of(value)
        if root is not value and root.base is None:
            return _object_bytes(root, seen, depth) + _HEADER_BYTES
        size, parts = value.nbytes + _HEADER_BYTES, value.flat if value.dtype.hasobject else ()
    elif (size := _arrow_bytes(value) or 0) or is_tensor(value):
        size = (size or _tensor_bytes(value)) + _HEADER_BYTES
    elif hasattr(type(value), "getbands"):  # Pillow's
        size = int(value.width * value.height) * (1 if value.mode in ("1", "L", "P") else 4)
    else:
        parts = [*value, *value.values()] if isinstance(value, dict) else gc.get_referents(value)
        size = _HEADER_BYTES if hasattr(value, "iloc") else sys.getsizeof(value)
    return size + sum(_object_bytes(part, seen, depth - 1) for part in parts) if depth else size


def footprint(nest: Any, roots: dict[int, NDArray[Any]] | None = None) -> int:
    """The bytes that a batch keeps alive, counting each array's memory once. Fills `roots` by id."""
    roots = {} if roots is None else roots
    if isinstance(nest, np.ndarray) and not nest.dtype.hasobject:
        root = root_of(nest)
        if id(root) in roots:
            return 0
        roots[id(root)] = root
        return root.nbytes + int(getattr(root.base, "spare_bytes", 0))
    if isinstance(nest, (tuple, list)):
        if is_flat(nest):
            return sys.getsizeof(nest) + sum(map(sys.getsizeof, nest))
        return sum([footprint(value, roots) for value in nest])
    if isinstance(nest, Mapping):
        return sum([footprint(value, roots) for value in nest.values()]) + sum(map(sys.getsizeof, nest))
    return _tensor_bytes(nest) if is_tensor(nest) else _object_bytes(nest, {})
