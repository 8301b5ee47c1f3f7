"""Brings an op's exception out of a graph. Paddle drops it, and raises one that does not say why."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import paddle
from paddle.base import core
from paddle.jit.dy2static.pir_partial_program import PartialProgramLayer

from headrace.core.errors import log

# For each run of a graph that is under way, by its id: what ops have raised meanwhile.
_raised: dict[int, list[BaseException]] = {}


def reporting(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that a graph calls, perhaps on one of Paddle's threads."""
    _explain_paddles_errors()

    def run(*tensors: Any) -> Any:
        try:
            return function(*tensors)
        except BaseException as error:
            waiting = list(_raised.values())
            for raised in waiting:
                raised.append(error)
            if not waiting:
                log.exception("a Python op failed, and Paddle's own error may not say why")
            raise

    return run


@contextlib.contextmanager
def own_exceptions() -> Iterator[None]:
    """Raise an op's exception in place of Paddle's."""
    with _watching() as raised:
        try:
            yield
        except Exception as error:
            if not raised or error is raised[0]:
                raise
            raise raised[0] from raised[0].__cause__


@functools.cache
def _explain_paddles_errors() -> None:
    """Paddle has no hook for this, so wrap the calls that run a graph. Only an op's failure is affected."""
    for owner, name in (
        (paddle.static.Executor, "run"),
        (PartialProgramLayer, "__call__"),
        (core.eager, "run_backward"),
        (core.eager, "run_partial_grad"),
    ):
        setattr(owner, name, _explaining(getattr(owner, name)))


def _explaining(function: Callable[..., Any]) -> Callable[..., Any]:
    """The type stays Paddle's: to_static builds it anew from the text, which a user's class may not allow."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with _watching() as raised:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if not raised or error is raised[0]:
                    raise
                error.args = (f"{error}\n{''.join(traceback.format_exception_only(raised[0]))}",)
                raise error from raised[0]

    return run


@contextlib.contextmanager
def _watching() -> Iterator[list[BaseException]]:
    raised: list[BaseException] = []
    _raised[id(raised)] = raised
    try:
        yield raised
    finally:
        del _raised[id(raised)]
