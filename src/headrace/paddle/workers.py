"""Worker processes on Windows and macOS, where Paddle's own loader sets `num_workers` to 0."""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import paddle

from headrace.core.references import is_installed
from headrace.engine.execute.pickling import can_dump

PADDLE_HAS_WORKERS = sys.platform not in ("win32", "darwin")


def start_method() -> Any:
    """None starts fresh interpreters. `spawn` would run a script again that has no main guard."""
    return multiprocessing.get_context() if PADDLE_HAS_WORKERS else None


def keeping_workers(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def wrapper(*args: Any, **kwargs: Any) -> None:
        if PADDLE_HAS_WORKERS:
            return initialise(*args, **kwargs)
        call = inspect.signature(initialise).bind(*args, **kwargs)
        workers = call.arguments.get("num_workers", 0)
        if workers > 0:
            call.arguments["num_workers"] = 0
        initialise(*call.args, **call.kwargs)
        loader = args[0]
        if workers > 0 and (reason := _why_not(loader)):
            warnings.warn(f"headrace: this DataLoader has no workers on this system: {reason}", stacklevel=3)
        else:
            loader.num_workers = workers
        return None

    return wrapper


def _why_not(loader: Any) -> str | None:
    if isinstance(loader.dataset, paddle.io.IterableDataset):
        return "its IterableDataset may have been written for none, and then each would repeat it"
    if package := next(filter(None, map(_package_of, _classes_in(loader.dataset))), None):
        return f"its dataset comes from {package}, whose settings a new process would not have"
    if not can_dump((loader.dataset, loader.collate_fn, loader.worker_init_fn)):
        return "its dataset or functions cannot be pickled. Open files and connections on first use."
    return None


def _classes_in(dataset: Any, outer: tuple[int, ...] = ()) -> Iterator[type]:
    yield from type(dataset).__mro__
    for value in getattr(dataset, "__dict__", {}).values():
        for part in value[:64] if isinstance(value, (list, tuple)) else (value,):
            if isinstance(part, paddle.io.Dataset) and id(part) not in outer:
                yield from _classes_in(part, (*outer, id(part)))


def _package_of(kind: type) -> str | None:
    """Unless it is the user's own code, whose variables travel with it."""
    package = kind.__module__.partition(".")[0]
    return package if is_installed(kind) and package not in ("paddle", *sys.stdlib_module_names) else None
