"""A digest of what decides a function's results, the same in every run."""

from __future__ import annotations

import copyreg
import functools
import logging
import os
import re
import types
from collections.abc import Iterator, Mapping, MappingView
from typing import Any

import numpy as np
import xxhash

from headrace.core.described import Described
from headrace.core.references import is_installed, references, release_of
from headrace.core.tensors import to_array

_ATOMS = (str, int, float, bool, complex, type(None), range, slice, type(Ellipsis), np.dtype)
_PLAIN = frozenset({str, int, float, bool, type(None)})
_METHODS = (types.FunctionType, staticmethod, classmethod, property, functools.cached_property)
CACHING_WRAPPER = type(functools.cache(abs))


class Unfingerprintable(TypeError):
    pass


def fingerprint(value: Any, lenient: bool = False) -> bytes:
    """`lenient` passes over globals, the mutable values in closures, and whatever cannot be compared."""
    digest = Digest(lenient)
    digest.add(value)
    return digest.hash.digest()


def fingerprint_of_record(record: Any) -> bytes:
    """The same digest, several times sooner for a nest of plain values and arrays."""
    try:
        return xxhash.xxh3_128_digest(_text_of(record, 8).encode("utf-8", "surrogatepass"))
    except Unfingerprintable:
        return fingerprint(record)


def _text_of(value: Any, depth: int) -> str:
    if (kind := type(value)) in _PLAIN:
        return f"{value!r}\0"
    if kind is np.ndarray and not value.dtype.hasobject:
        digest = xxhash.xxh3_128_hexdigest(value.tobytes() if value.nbytes < 4096 else _bytes_of(value))
        return f"(\0{value.dtype.str!r}\0{_text_of(value.shape, 1)}'{digest}'\0)\0"
    if kind not in (dict, list, tuple) or not depth:
        raise Unfingerprintable
    if kind is dict:
        parts = [
            f"(\0'tuple'\0{_text_of(key, 0)}{_text_of(part, depth - 1)})\0" for key, part in value.items()
        ]
    else:
        parts = [f"{part!r}\0" if type(part) in _PLAIN else _text_of(part, depth - 1) for part in value]
    return f"(\0'{kind.__name__}'\0{''.join(parts)})\0"


def _bytes_of(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


class Digest:
    def __init__(self, lenient: bool) -> None:
        self.hash = xxhash.xxh3_128()
        self._lenient = lenient
        self._open: list[int] = []
        self._definitions: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        if isinstance(value, _ATOMS):
            self._say(repr(value))
        elif id(value) in self._definitions:
            self._say(f"definition {self._definitions[id(value)][0]}")
        elif id(value) in self._open:
            self._say(f"enclosing {self._open.index(id(value))}")
        else:
            self._open.append(id(value))
            self._say("(")
            for part in self._parts(value):
                self.add(part)
            self._say(")")
            self._open.pop()

    def _say(self, text: str) -> None:
        self.hash.update(text.encode("utf-8", "surrogatepass") + b"\0")

    def _parts(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind in (list, tuple, dict, types.MappingProxyType) or isinstance(value, MappingView):
            yield kind.__name__
            yield from value.items() if isinstance(value, Mapping) else value
        elif kind in (bytes, bytearray):
            yield xxhash.xxh3_128_hexdigest(value)
        elif kind in (set, frozenset):
            yield from sorted(fingerprint(item, self._lenient).hex() for item in value)
        elif isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
            yield from (value.dtype.str, value.shape, xxhash.xxh3_128_hexdigest(_bytes_of(value)))
        elif (array := to_array(value)) is not None:
            yield array
        elif isinstance(value, Described) and kind.__module__.startswith("headrace."):
            yield from (kind.__name__, value.description())
        elif isinstance(value, os.PathLike):
            yield os.fspath(value)
        elif kind is re.Pattern:
            yield from (value.pattern, value.flags)
        elif isinstance(value, (types.ModuleType, logging.Logger)):
            yield release_of(value.__name__) if isinstance(value, types.ModuleType) else "a logger"
        elif kind is types.MethodType:
            yield from (value.__func__, value.__self__)
        elif kind is CACHING_WRAPPER:
            yield value.__wrapped__
        elif kind is types.CodeType:
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, (type, types.FunctionType)):
            self._definitions[id(value)] = len(self._definitions), value
            yield from _class(value) if isinstance(value, type) else self._function(value)
        else:
            yield from self._state(value)

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        """The user's code counts by its content, and a library's by its name and release."""
        cells = map(_contents, function.__closure__ or ())
        if self._lenient:
            cells = (cell for cell in cells if callable(cell) or isinstance(cell, (*_ATOMS, tuple)))  # type: ignore[assignment]
        if is_installed(function):
            yield from (function.__qualname__, release_of(function.__module__))
            wrapped = getattr(function, "__wrapped__", None)
            # It holds arguments only if a call made it.
            yield from cells if "<locals>" in function.__qualname__ and not wrapped else [wrapped]
            return
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, *cells)
        if not self._lenient:
            yield from (vars(function), *references(function))

    def _state(self, value: Any) -> Iterator[Any]:
        """What pickle would keep of it. Nothing is pickled."""
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            reduced = self._stand_in(value)
        if isinstance(reduced, str):
            yield from (reduced, release_of(getattr(value, "__module__", None) or ""))
        else:
            yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)

    def _stand_in(self, value: Any) -> str:
        if not self._lenient:
            raise Unfingerprintable(type(value).__qualname__) from None
        return type(value).__qualname__


def _class(kind: type) -> Iterator[Any]:
    if is_installed(kind):
        yield from (kind.__qualname__, release_of(kind.__module__))
    else:
        yield kind.__bases__
        yield {name: _unwrapped(part) for name, part in vars(kind).items() if _is_own(name, part)}


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def _is_own(name: str, part: Any) -> bool:
    if name.startswith("__") or name == "_abc_impl":
        return isinstance(part, _METHODS) and name != "__repr__"
    return not isinstance(part, (types.MemberDescriptorType, types.GetSetDescriptorType))


def _unwrapped(part: Any) -> Any:
    for name in ("__func__", "fget", "func") if isinstance(part, _METHODS) else ():
        part = getattr(part, name, part)
    return part
