"""How many bytes a sample or a batch keeps alive."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from copy import copy as shallow_copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.nest import is_flat, map_leaves, rebuild, refill

_NUMBER_BYTES = 32
_ARRAY_HEADER_BYTES = 128
_NUMBERS = frozenset({int, float, bool, type(None), np.int64, np.int32, np.float64, np.float32})
# A view that wastes less than this is not worth copying.
_SLACK_BYTES = 4096


def root_of(array: NDArray[Any]) -> NDArray[Any]:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biufc"


def is_tensor(value: Any) -> bool:
    """Whether this is some framework's array."""
    return not isinstance(value, np.ndarray) and hasattr(type(value), "__dlpack__")


def weigh(sample: Any) -> tuple[Any, int]:
    """The sample and its size. Views of much larger arrays are replaced by copies."""
    kind = type(sample)
    if kind in _NUMBERS:
        return sample, _NUMBER_BYTES
    if kind is tuple or kind is dict:
        # The usual sample, a flat record of things that own their memory, needs no recursion.
        total = _ARRAY_HEADER_BYTES
        for part in sample.values() if kind is dict else sample:
            kind = type(part)
            if kind is np.ndarray and part.base is None and not part.dtype.hasobject:
                total += part.nbytes + _ARRAY_HEADER_BYTES
            elif kind in _NUMBERS:
                total += _NUMBER_BYTES
            elif kind is str:
                total += part.__sizeof__()
            else:
                break
        else:
            return sample, total
    elif kind is str or kind is bytes:
        return sample, sample.__sizeof__()
    if isinstance(sample, np.ndarray):
        return _weigh_array(sample)
    if isinstance(sample, (dict, Mapping)):
        total, copy = sys.getsizeof(sample), None
        for key, value in sample.items():
            kept, size = weigh(value)
            total += size
            if kept is not value:
                copy = copy or dict(sample)
                copy[key] = kept
        return refill(sample, copy) if copy else sample, total
    if isinstance(sample, (tuple, list)):
        if is_flat(sample):
            return sample, sys.getsizeof(sample) + sum(map(sys.getsizeof, sample))
        items, sizes = zip(*map(weigh, sample), strict=True)
        changed = any(new is not old for new, old in zip(items, sample, strict=True))
        return rebuild(sample, items) if changed else sample, sys.getsizeof(sample) + sum(sizes)
    if is_tensor(sample):
        return _weigh_tensor(sample)
    if views := {name: part for name, part in getattr(sample, "__dict__", {}).items() if _is_wasteful(part)}:
        sample = shallow_copy(sample)
        vars(sample).update({name: _own_copy(view) for name, view in views.items()})
    return sample, _object_bytes(sample)


def _weigh_array(array: NDArray[Any]) -> tuple[Any, int]:
    size = array.nbytes
    if array.dtype.hasobject:
        size += sum(map(_object_bytes, array.flat))
    elif _is_wasteful(array):
        array = _own_copy(array)
    return array, size + _ARRAY_HEADER_BYTES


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


def _weigh_tensor(tensor: Any) -> tuple[Any, int]:
    size = alive = _tensor_bytes(tensor)
    if hasattr(tensor, "untyped_storage") and not tensor.is_sparse:  # torch
        alive = tensor.untyped_storage().nbytes()
    elif hasattr(tensor, "_holder_size"):  # Paddle
        alive = tensor._holder_size()
    if alive > size + max(_SLACK_BYTES, size // 8):
        tensor = tensor.clone()
    return tensor, size + _ARRAY_HEADER_BYTES


def _object_bytes(value: Any, depth: int = 3) -> int:
    """An estimate for what is neither a nest nor an array: a Pillow image, a dataclass."""
    if isinstance(value, np.ndarray):
        return value.nbytes + _ARRAY_HEADER_BYTES
    if is_tensor(value):
        return _tensor_bytes(value) + _ARRAY_HEADER_BYTES
    if hasattr(type(value), "getbands"):
        return int(value.width * value.height) * (1 if value.mode in ("1", "L", "P") else 4)
    size = sys.getsizeof(value)
    if depth == 0 or callable(value):
        return size
    if isinstance(value, (tuple, list, set, frozenset)):
        parts = list(value)
    elif isinstance(value, dict):
        parts = list(value.values())
    else:
        parts = list(getattr(value, "__dict__", {}).values())
        parts += [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return size + sum(_object_bytes(part, depth - 1) for part in parts)


def footprint(nest: Any, roots: dict[int, NDArray[Any]] | None = None) -> int:
    """The bytes that a batch keeps alive, counting each array's memory once. Fills `roots` by id."""
    roots = {} if roots is None else roots
    if isinstance(nest, np.ndarray) and not nest.dtype.hasobject:
        root = root_of(nest)
        if id(root) in roots:
            return 0
        roots[id(root)] = root
        return root.nbytes
    if isinstance(nest, (tuple, list)) and not is_flat(nest):
        return sum([footprint(value, roots) for value in nest])
    if is_tensor(nest):
        return _tensor_bytes(nest)
    if isinstance(nest, Mapping):
        return sum([footprint(value, roots) for value in nest.values()])
    return weigh(nest)[1]
