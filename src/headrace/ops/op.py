"""`@hr.op`, and the choice of framework for each call."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar, overload

from headrace.ops import arrays, differences
from headrace.ops.checks import finite_by_default
from headrace.ops.definition import Definition, Out
from headrace.ops.errors import OpError, kind_of

Function = TypeVar("Function", bound=Callable[..., Any])

_FRAMEWORKS = {"torch": "torch", "paddle": "paddle", "jax": "jax", "jaxlib": "jax"}


class Op:
    """Call it on any framework's tensors, or on NumPy arrays."""

    def __init__(self, definition: Definition) -> None:
        functools.update_wrapper(self, definition.forward, updated=())
        self._definition = definition

    # torch.compile and Paddle's to_static both translate this method, so it keeps to the plainest Python.
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        adapter = _adapter_name(type(args[0])) if args else ""
        if not adapter:
            adapters = [_adapter_name(type(value)) for value in (*args, *kwargs.values())]
            adapter = max([*adapters, ""]) or arrays.__name__
        return sys.modules[adapter].apply(self._definition, args, kwargs)

    def backward(self, function: Function) -> Function:
        """Decorates the function from the inputs, outputs and outputs' gradients to the inputs' gradients."""
        self._definition.set_backward(function)
        return function

    def check(self, /, *inputs: Any, **constants: Any) -> differences.Agreement:
        """Compare backward with finite differences at these inputs. A difference raises `OpError`."""
        return differences.compare(self._definition, inputs, constants)

    def __repr__(self) -> str:
        origin = self._definition.origin
        return f"<op {origin.name}, defined in {origin.place}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """The op has taken its function's name, so it goes by that name as a function would."""
        name = self._definition.origin.name
        if self.__module__ != "__main__" and getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return object.__new__, (Op,), vars(self)


@overload
def op(forward: Callable[..., Any], /, *, out: Out | None = ..., check_finite: bool | None = ...) -> Op: ...
@overload
def op(*, out: Out | None = ..., check_finite: bool | None = ...) -> Callable[[Callable[..., Any]], Op]: ...
def op(
    forward: Callable[..., Any] | None = None, /, *, out: Out | None = None, check_finite: bool | None = None
) -> Op | Callable[[Callable[..., Any]], Op]:
    """Make a function of NumPy arrays a checked op in Paddle, torch and JAX.

    `out` gives the outputs' `Spec`s from the inputs'. Traced modes need it, unless the one output is like the
    first input. `check_finite`, or HEADRACE_CHECK_FINITE=1, makes the first NaN or infinity an error.
    """
    if forward is None:
        return functools.partial(op, out=out, check_finite=check_finite)
    if not callable(forward):
        raise OpError(
            f"hr.op takes a function, not {kind_of(forward)}. Its options go by name: hr.op(out=...)."
        )
    return Op(Definition(forward, out, finite_by_default() if check_finite is None else check_finite))


def _adapter_name(kind: type) -> str:
    return _load_adapter(kind)


# What torch.compiler.assume_constant_result sets: run this while tracing, since an import cannot be traced.
_adapter_name._dynamo_marked_constant = True  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=256)
def _load_adapter(kind: type) -> str:
    """The module that runs ops on this type of tensor, or nothing for any other type."""
    for base in kind.__mro__:
        if hasattr(base, "shape") and (framework := _FRAMEWORKS.get(base.__module__.partition(".")[0])):
            return importlib.import_module(f"headrace.{framework}.op").__name__
    return ""
