"""A quick digest of a dataset, which shows whether this process has changed it since workers got theirs."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

from headrace.cache.fingerprint import fingerprint
from headrace.core.generators import is_private_generator
from headrace.core.nest import PLAIN_TYPES
from headrace.core.references import is_installed
from headrace.core.tensors import is_array_type, to_array

# All of a container's items count by identity, and this many by their contents too.
_OPENED_ITEMS = 32
_MOST_OBJECTS, _MOST_ELEMENTS = 20_000, 1 << 22
# These lead to the whole program, which changes all the time.
_CLOSED = (ModuleType, FunctionType, MethodType, logging.Logger, threading.Thread)


def outline(dataset: Any) -> int:
    marks: list[int] = []
    seen: dict[int, Any] = {}
    pending = deque([dataset])
    while pending and len(seen) < _MOST_OBJECTS:
        value = pending.popleft()
        if type(value) in PLAIN_TYPES:
            marks.append(hash(repr(value) if isinstance(value, (int, float)) else value))  # -1 hashes as -2
        elif id(value) not in seen:
            seen[id(value)] = value
            mark, parts = _look_at(value)
            marks.append(mark)
            pending += parts
    return hash(tuple(marks))


def _look_at(value: Any) -> tuple[int, Iterable[Any]]:
    kind = type(value)  # a proxy's `__class__` may load what it stands for
    if issubclass(kind, np.ndarray):
        return _of_array(value), ()
    if issubclass(kind, np.generic):
        return hash(value.tobytes()), ()
    if is_array_type(kind):
        # Workers see what is written to shared memory, as Hugging Face's `set_epoch` relies on.
        array = None if getattr(value, "is_shared", bool)() else to_array(value)
        return id(value) if array is None else _of_array(array), ()
    if is_private_generator(value):
        return hash((id(value), fingerprint(value, lenient=True))), ()
    if issubclass(kind, type):
        own = [] if is_installed(value) else [part for name, part in vars(value).items() if name[:2] != "__"]
        return id(value), [*own, *value.__bases__]
    if issubclass(kind, _CLOSED):
        return id(value), ()
    if issubclass(kind, dict):
        return _of_items(dict.values(value), [*islice(dict.keys(value), _OPENED_ITEMS), *_attributes(value)])
    if kind in (list, tuple, set, frozenset, deque):
        return _of_items(value, [])
    if kind is range:
        return hash(value), ()
    return id(value), _attributes(value)


def _of_items(items: Collection[Any], more: list[Any]) -> tuple[int, Iterable[Any]]:
    unopened = tuple(map(id, islice(items, _OPENED_ITEMS, None)))
    return hash((len(items), unopened)), [*islice(items, _OPENED_ITEMS), *more]


def _of_array(array: Any) -> int:
    if isinstance(array, np.memmap):  # it would be read from the disk, which the workers see too
        return id(array)
    array = np.asarray(array)
    some = array.flat[:: array.size // _MOST_ELEMENTS + 1] if array.size > _MOST_ELEMENTS else array
    return hash((array.shape, xxhash.xxh3_64_intdigest(some.tobytes())))


def _attributes(value: Any) -> list[Any]:
    found: list[Any] = [type(value)]
    for kind in type(value).__mro__:
        slots = vars(kind).items() if "__slots__" in vars(kind) else ()
        found += [getattr(value, name, None) for name, slot in slots if type(slot) is MemberDescriptorType]
    try:
        return [*found, *object.__getattribute__(value, "__dict__").values()]
    except AttributeError:
        return found
