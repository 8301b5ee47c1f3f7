"""Takes the code, as it is now, to another interpreter."""

from __future__ import annotations

import contextlib
import inspect
import os
import pickle
import sys
from collections.abc import Iterable
from functools import reduce
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from headrace.core.errors import add_note
from headrace.core.holdings import Holdings
from headrace.core.references import is_installed
from headrace.engine.execute import pickling
from headrace.engine.execute.code import Code
from headrace.engine.execute.large_arrays import SharedBuffers, buffers_at
from headrace.engine.execute.surroundings import Surroundings, library_settings
from headrace.io import options


class Shipment(NamedTuple):
    data: bytes
    # The libraries that loading it will import.
    modules: list[str]
    buffers: SharedBuffers | None


def ship(code: Code, is_local: bool, earlier: Shipment | None = None, is_strict: bool = False) -> Shipment:
    """With the variables that it names in the user's modules and classes.

    One that cannot be pickled is left to the worker's import, unless `is_strict` and it may have changed.
    """
    holdings = Holdings(code.functions)
    named = [(owner, name, vars(owner)[name]) for owner, name in holdings.variables]
    variables = [
        entry
        for entry in named
        if _is_state(*entry) and ((is_strict and _may_have_changed(entry[2])) or pickling.can_dump(entry))
    ]
    # A file may have been edited, or its module reloaded, between the two imports.
    bodies = [
        (f.__module__, f.__qualname__, f.__code__) for f in holdings.functions if "<" not in f.__qualname__
    ]
    settings, large = library_settings() if is_local else [], list[pickle.PickleBuffer]()
    try:
        parts = (
            code.remote(),
            variables,
            bodies,
            list(filter(pickling.can_dump, settings)),
            options.storage_options(),
        )
        data, modules = pickling.dump_code(parts, large if is_local and sys.platform == "linux" else None)
    except Exception as error:
        culprit = next((s.name for s in code.stages if not pickling.can_dump(s)), "the pipeline")
        add_note(
            error,
            f"headrace: {culprit} cannot be sent to worker processes. Create what it holds (a file, a lock, "
            'a connection) on first use, or use executor="threads".',
        )
        raise
    buffers = SharedBuffers.of(large, earlier.buffers if earlier else None)
    outer = Surroundings.now() if is_local else None, buffers and (buffers.digest, buffers.place), data
    return Shipment(pickle.dumps(outer), _libraries_behind([*modules, *sorted(holdings.imports)]), buffers)


def unload(data: bytes) -> Code:
    """In the worker."""
    surroundings, buffers, data = pickle.loads(data)
    if surroundings:
        surroundings.adopt()
    parts = pickling.load_code(data, buffers_at(buffers[1]) if buffers else None)
    code, variables, bodies, settings, storage_options = parts
    options.adopt(storage_options)
    for function, arguments in settings:
        function(*arguments)
    for body in bodies:
        _restore(*body)
    for owner, name, value in variables:
        with contextlib.suppress(AttributeError, TypeError):  # such as an enumeration's members
            setattr(owner, name, value)
    assert isinstance(code, Code)
    return code


def _restore(module: str, name: str, body: CodeType) -> None:
    with contextlib.suppress(KeyError, AttributeError):  # it came by value, or cannot be found by name
        function: Any = inspect.unwrap(reduce(getattr, name.split("."), sys.modules[module]))  # type: ignore[arg-type]
        function = getattr(function, "__func__", function)
        if _name_of(function.__code__) == _name_of(body) and function.__code__ != body:
            function.__code__ = body


def _name_of(code: CodeType) -> tuple[str, str]:
    """A generated wrapper may have the name of what it wraps. A worker may find a file by another path."""
    return os.path.basename(code.co_filename), code.co_name


def _is_state(owner: Any, name: str, value: Any) -> bool:
    """Whether importing its owner might give another value. What is sent by value has its own already."""
    if not pickling.is_sent_by_name(owner) or type(value) is object:
        return False
    if isinstance(value, (type, FunctionType)):
        home = owner.__module__ if isinstance(owner, type) else owner.__name__
        return (value.__module__, value.__name__) != (home, name)
    return not (isinstance(value, ModuleType) or hasattr(type(value), "__get__"))


def _may_have_changed(value: Any) -> bool:
    """As opposed to a library's handle, such as a lock or a connection, which each worker makes anew."""
    kind = type(value)
    is_shared = kind.__module__.startswith("multiprocessing.") and "synchronize" not in kind.__module__
    return is_shared or isinstance(value, (dict, list, set, SimpleNamespace)) or not is_installed(kind)


def _libraries_behind(names: Iterable[str]) -> list[str]:
    """The user's own modules are left to each worker: threads that they start would not outlast a fork."""
    found, pending, seen = [], list(names), set()
    for name in pending:
        if name and name not in seen and name != "__main__":
            seen.add(name)
            if (module := sys.modules.get(name)) and is_installed(module):
                found.append(name)
            elif module:
                for value in list(vars(module).values()):
                    if type(value) is ModuleType:
                        pending.append(value.__name__)
                    elif issubclass(type(value), (type, FunctionType)):
                        pending.append(value.__module__)
    return found
