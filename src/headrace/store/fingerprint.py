"""A digest of what decides a function's results, the same in every run."""

from __future__ import annotations

import functools
import logging
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import xxhash

from headrace.core.described import Described
from headrace.core.tensors import to_array

_ATOMS = (str, int, float, bool, complex, type(None), range, slice, type(Ellipsis), re.Pattern, np.dtype)
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_METHODS = (types.FunctionType, staticmethod, classmethod, property, functools.cached_property)


class Unfingerprintable(TypeError):
    pass


def fingerprint(value: Any) -> bytes:
    digest = _Digest()
    digest.add(value)
    return digest.hash.digest()


class _Digest:
    def __init__(self) -> None:
        self.hash = xxhash.xxh3_128()
        self._open: list[int] = []
        self._code_seen: dict[int, Any] = {}

    def add(self, value: Any) -> None:
        if isinstance(value, _ATOMS):
            self._say(repr(value))
        elif id(value) in self._open or id(value) in self._code_seen:
            self._say("again")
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
        if kind in (list, tuple, dict):
            yield kind.__name__
            yield from value.items() if kind is dict else value
        elif kind in (bytes, bytearray):
            yield xxhash.xxh3_128_hexdigest(value)
        elif kind in (set, frozenset):
            yield from sorted(fingerprint(item).hex() for item in value)
        elif isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
            data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
            yield from (value.dtype.str, value.shape, xxhash.xxh3_128_hexdigest(data.data))
        elif (array := to_array(value)) is not None:
            yield array
        elif isinstance(value, Described) and kind.__module__.startswith("headrace."):
            yield from (kind.__name__, value.description())
        elif isinstance(value, os.PathLike):
            yield os.fspath(value)
        elif isinstance(value, (types.ModuleType, logging.Logger)):
            yield _release(value.__name__) if isinstance(value, types.ModuleType) else "a logger"
        elif kind is types.MethodType:
            yield from (value.__func__, value.__self__)
        elif kind is types.CodeType:
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, (type, types.FunctionType)):
            yield from self._definition(value)
        else:
            yield from _state(value)

    def _definition(self, value: Any) -> Iterator[Any]:
        """The user's code counts by its content, and a library's by its name and release."""
        self._code_seen[id(value)] = value
        is_installed = _is_installed(value.__module__)
        if is_installed:
            yield from (value.__qualname__, _release(value.__module__))
        if isinstance(value, type):
            if not is_installed:
                yield value.__bases__
                yield {name: _unwrapped(part) for name, part in vars(value).items() if _is_own(name, part)}
            return
        # A library's function holds arguments only if it was made by a call, or wraps one of the user's.
        wrapped = getattr(value, "__wrapped__", None)
        if not is_installed or ("<locals>" in value.__qualname__ and not wrapped):
            yield from map(_contents, value.__closure__ or ())
        yield wrapped
        if not is_installed:
            yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
            names = sorted(_names_in(value.__code__))
            yield from _reachable(value.__globals__, names, [])


def _state(value: Any) -> Iterator[Any]:
    """What pickle would keep of it. Nothing is pickled."""
    if wrapped := getattr(value, "__wrapped__", None):
        yield wrapped
        return
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        raise Unfingerprintable(type(value).__qualname__) from None
    if isinstance(reduced, str):
        yield from (reduced, _release(getattr(value, "__module__", None) or ""))
    else:
        yield from (list(part) if isinstance(part, Iterator) else part for part in reduced)


def _reachable(space: dict[str, Any], names: list[str], modules: list[Any]) -> Iterator[Any]:
    """The globals of those names, and the same in each of the user's own modules among them."""
    for name in names:
        if name in space:
            yield from (name, found := space[name])
            if (
                isinstance(found, types.ModuleType)
                and found not in modules
                and not _is_installed(found.__name__)
            ):
                yield from _reachable(vars(found), names, [*modules, found])


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return {name for name in code.co_names if not name.startswith("__")}.union(*inner)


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


@functools.cache
def _is_installed(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_packaged = file.startswith(_INSTALLED) or "site-packages" in file or "dist-packages" in file
    return top in ("headrace", *sys.builtin_module_names) or is_packaged


def _release(module: str) -> str:
    """headrace's own is left out, so that an upgrade keeps what is stored."""
    top = module.partition(".")[0]
    version = getattr(sys.modules.get(top), "__version__", "")
    return top if top == "headrace" or not _is_installed(top) else f"{module} {version}"
