"""What a function's code refers to, and whether that is the user's own or a library's."""

from __future__ import annotations

import dis
import importlib.util
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_INSTALLED = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen ")


def references(function: types.FunctionType) -> Iterator[Any]:
    """The globals that it names, what it may take from the user's modules, and those that it imports."""
    steps = [
        (step.opname, step.argval)
        for code in codes_in(function.__code__)
        for step in dis.get_instructions(code)
    ]
    attributes = sorted({name for action, name in steps if action in ("LOAD_ATTR", "LOAD_METHOD")})
    named = sorted({name for action, name in steps if action in ("LOAD_GLOBAL", "LOAD_NAME")})
    yield from _found_in(function.__globals__, named, attributes, [])
    for module in sorted({name for action, name in steps if action == "IMPORT_NAME"}):
        yield _source_of(module)


def is_installed(thing: type | types.FunctionType | types.ModuleType) -> bool:
    module = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__ or ""
    if module.partition(".")[0] in ("headrace", *sys.builtin_module_names):
        return True
    if isinstance(thing, types.FunctionType):
        return is_packaged(thing.__code__.co_filename)
    return module != "__main__" and is_packaged(getattr(sys.modules.get(module), "__file__", None) or "")


def release_of(module: str) -> str:
    """headrace's own is left out, so that an upgrade keeps what is stored."""
    top = sys.modules.get(name := module.partition(".")[0])
    if name == "headrace" or top is None or not is_installed(top):
        return name
    return f"{module} {getattr(top, '__version__', '')}"


def is_packaged(file: str) -> bool:
    return file.startswith(_INSTALLED) or "site-packages" in file or "dist-packages" in file


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for part in code.co_consts:
        if isinstance(part, types.CodeType):
            yield from codes_in(part)


def _found_in(
    space: dict[str, Any], names: list[str], attributes: list[str], seen: list[Any]
) -> Iterator[Any]:
    for name in names:
        if name in space and not name.startswith("__"):
            yield from (name, found := space[name])
            if isinstance(found, types.ModuleType) and found not in seen and not is_installed(found):
                yield from _found_in(vars(found), attributes, attributes, [*seen, found])


def _source_of(module: str) -> bytes | None:
    """Of a module of the user's that is imported inside the function, and so may not have been yet."""
    try:
        for name in (module.partition(".")[0], module):  # looking inside a library would import it
            spec = importlib.util.find_spec(name)
            if spec is None or name == "headrace" or is_packaged(spec.origin or ""):
                return None
        return Path(spec.origin or "").read_bytes() if spec else None
    except (ImportError, OSError, ValueError):
        return None
