"""Shows the exception that a mapper caught before it returned None."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import sys
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from headrace.core.errors import plain_hint, printable
from headrace.plan.stages import function_name


def showing_swallowed(mapper: Callable[..., Any]) -> Callable[..., Any]:
    """Tracing slows Python code, so a mapper with no `try` comes back as it is.

    Calling it again only after a None would be free, but would repeat whatever else it does.
    """
    if not (catching := _catching_code(mapper)):
        return mapper

    @functools.wraps(mapper, updated=())
    def watched(*samples: Any) -> Any:
        if sys.gettrace() is not None:  # a debugger's
            return mapper(*samples)
        caught: list[BaseException] = []

        def on_call(frame: FrameType, event: str, argument: Any) -> Any:
            if id(frame.f_code) not in catching:
                return None
            frame.f_trace_lines = False
            return on_event

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "exception" and not isinstance(argument[1], StopIteration):
                caught[:] = [argument[1].with_traceback(argument[2])]
            return on_event

        sys.settrace(on_call)
        try:
            result = mapper(*samples)
            sys.settrace(None)
            if result is None and caught:
                raise TypeError(_explanation(mapper, caught[0], samples)) from caught[0]
            return result
        finally:
            sys.settrace(None)
            caught.clear()  # its frames hold the sample
            on_event = None  # type: ignore[assignment]  # it holds itself

    watched.__name__ = watched.__qualname__ = function_name(mapper)
    return watched


def _explanation(mapper: Any, error: BaseException, samples: tuple[Any, ...]) -> str:
    place = traceback.extract_tb(error.__traceback__, limit=1)[0]
    return (
        f"{function_name(mapper)} returned None after it caught {type(error).__name__}: {printable(error)} "
        f"({place.filename}, line {place.lineno}){''.join(map(plain_hint, samples))}"
    )


def _catching_code(mapper: Any) -> dict[int, CodeType]:
    """Of the mapper and the functions of its file that it names, those that have a `try`."""
    while isinstance(mapper, functools.partial):
        mapper = mapper.func
    start = mapper if inspect.isroutine(mapper) else type(mapper).__call__
    owner = type(getattr(mapper, "__self__", mapper))
    functions = [each for each in [getattr(start, "__func__", start)] if inspect.isfunction(each)]
    for function in functions:  # which grows
        names = function.__code__.co_names
        named = [function.__globals__.get(name, getattr(owner, name, None)) for name in names]
        for other in filter(inspect.isfunction, named + _enclosed(function)):
            if other not in functions and other.__globals__ is function.__globals__:
                functions.append(other)
    return {id(each.__code__): each.__code__ for each in functions if _has_try(each.__code__)}


def _enclosed(function: Any) -> list[Any]:
    try:
        return [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that has no value yet
        return []


def _has_try(code: CodeType) -> bool:
    """From Python 3.11 on, a `with` starts its handler as a `try` does."""
    return any(
        name == "SETUP_FINALLY" or (name == "PUSH_EXC_INFO" and following != "WITH_EXCEPT_START")
        for name, following in itertools.pairwise(each.opname for each in dis.get_instructions(code))
    )
