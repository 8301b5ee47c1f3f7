"""Tells a library's own transform from a subclass, and from one that has been patched."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

TORCHVISION, V2, TIMM, PADDLE = (
    "torchvision.transforms",
    "torchvision.transforms.v2",
    "timm.data",
    "paddle.vision.transforms",
)
# A library, and a class in it.
Name = tuple[str, str]
_HOOKS = "_forward_hooks", "_forward_pre_hooks"


def name_of(transform: Any) -> Name | None:
    kind: Any = type(transform)
    name, methods = _inspected(kind, tuple(map(id, vars(kind).values())))
    if name is None or not methods.isdisjoint(own := vars(transform)) or any(map(own.get, _HOOKS)):
        return None
    return name


def title_of(transform: Any) -> str:
    return getattr(transform, "__name__", None) or type(transform).__name__


def library_of(kind: type) -> str | None:
    module = f"{kind.__module__}."
    return next((name for name in (V2, TORCHVISION, TIMM, PADDLE) if module.startswith(f"{name}.")), None)


@functools.lru_cache(maxsize=256)
def _inspected(kind: type, contents: tuple[int, ...]) -> tuple[Name | None, frozenset[str]]:
    """With its methods' names. `contents` is there so that a later patch is seen."""
    if (library := library_of(kind)) is None:
        return None, frozenset()
    packages = {"headrace", "torch", "torchvision", library.partition(".")[0]} & sys.modules.keys()
    folders = tuple(f"{sys.modules[name].__path__[0]}{os.sep}" for name in packages)
    methods = {
        name: function
        for base in filter(library_of, reversed(kind.__mro__))
        for name, value in vars(base).items()
        if name == "__call__" or not name.startswith("__")
        if callable(function := getattr(value, "__func__", value)) and not isinstance(function, type)
    }
    files = (getattr(getattr(method, "__code__", None), "co_filename", "") for method in methods.values())
    is_own = all(file.startswith(folders) for file in files)
    return (library, kind.__name__) if is_own else None, frozenset(methods)
