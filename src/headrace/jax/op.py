"""An op on JAX's arrays: a `custom_vjp` that calls NumPy directly on values, and by callback on tracers."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from headrace.ops.checks import NUMERIC_KINDS, Array
from headrace.ops.definition import Call, Definition
from headrace.ops.spec import is_differentiable

_ANY_ARGUMENTS = inspect.signature(lambda *inputs: None)


def apply(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    call, inputs = definition.bind(args, kwargs)
    for number, value in enumerate(inputs):
        if not isinstance(value, (jax.Array, np.ndarray, np.generic)):
            raise call.not_a_tensor(number, value, "a JAX or NumPy array")
        if getattr(value.dtype, "kind", "O") not in NUMERIC_KINDS:
            raise call.unfit_for_numpy(number, f"of dtype {value.dtype}")
    try:
        outputs = _run(call, [each if isinstance(each, jax.Array) else jnp.asarray(each) for each in inputs])
    except TypeError as error:
        if "forward-mode autodiff" not in str(error):
            raise
        raise call.origin.error("it has no forward mode", "Use jax.grad, jax.vjp or jax.jacrev.") from error
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _run(call: Call, inputs: Sequence[Any]) -> Any:
    """Only a tracer needs the custom rule, which costs far more than a small op."""
    return _with_rule(call)(*inputs) if _any_traced(inputs) else _forward(call, inputs)


@functools.lru_cache(maxsize=32)
def _with_rule(call: Call) -> Any:
    """A rule for each call is quicker than one that takes the call as a static argument."""

    def forward(*inputs: Any) -> Any:
        return _forward(call, inputs)

    def forward_and_save(*inputs: Any) -> tuple[Any, Any]:
        outputs = _run(call, inputs)
        return outputs, (*inputs, *outputs)

    def backward(saved: Sequence[Any], cotangents: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(_backward(call, saved, cotangents))

    # JAX reads these on every call, and working them out each time would cost more than the checks.
    forward.__signature__ = forward_and_save.__signature__ = _ANY_ARGUMENTS  # type: ignore[attr-defined]
    differentiable = jax.custom_vjp(forward)
    differentiable.defvjp(forward_and_save, backward)
    return differentiable


def _forward(call: Call, inputs: Sequence[Any]) -> list[Any]:
    if not _any_traced(inputs):
        return [jnp.asarray(output) for output in call.forward(_arrays(inputs))]
    shapes = []
    for number, spec in enumerate(call.traced_outputs(inputs)):
        if None in spec.shape:
            what = (
                f"{call.checks.output(number)} has shape {spec.shape}, but JAX must know every size to trace"
            )
            raise call.origin.error(what, "Pad it to a fixed size, or call the op outside jit and vmap.")
        shapes.append(jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype)))

    def on_host(*values: Any) -> list[Array]:
        outputs = call.forward(_arrays(values), traced=True)
        return [each.astype(shape.dtype, copy=False) for each, shape in zip(outputs, shapes, strict=True)]

    return _call_back(call, on_host, shapes, inputs)


def _backward(call: Call, saved: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    inputs, outputs = saved[: len(call.names)], saved[len(call.names) :]
    gradients = [
        gradient if is_differentiable(output) else np.zeros(output.shape, output.dtype)
        for output, gradient in zip(outputs, cotangents, strict=True)
    ]
    values = [*inputs, *outputs, *gradients]

    def on_host(*values: Any) -> list[Array | None]:
        arrays = _arrays(values)
        arrays[-len(outputs) :] = map(_conjugate, arrays[-len(outputs) :])
        return [
            (np.zeros_like(like) if each is None else _conjugate(each)) if is_differentiable(like) else None
            for like, each in zip(arrays, call.backward(arrays), strict=False)
        ]

    if not _any_traced(values):
        return [None if each is None else jnp.asarray(each) for each in on_host(*values)]
    shapes = [
        jax.ShapeDtypeStruct(each.shape, each.dtype) if is_differentiable(each) else None for each in inputs
    ]
    return _call_back(call, on_host, shapes, values)


def _call_back(
    call: Call, on_host: Callable[..., Any], shapes: Sequence[Any], values: Sequence[Any]
) -> list[Any]:
    def refuse(primals: Any, tangents: Any) -> None:
        raise call.no_second_derivative()

    run = jax.custom_jvp(
        lambda *values: jax.pure_callback(on_host, shapes, *values, vmap_method="sequential")
    )
    run.defjvp(refuse)
    return list(run(*values))


def _conjugate(gradient: Array) -> Array:
    """JAX's complex gradients are the conjugates of torch's and Paddle's."""
    return np.asarray(gradient.conj()) if gradient.dtype.kind == "c" else gradient


def _any_traced(values: Sequence[Any]) -> bool:
    return any(isinstance(value, jax.core.Tracer) for value in values)


def _arrays(values: Sequence[Any]) -> list[Array]:
    return [np.asarray(value).view() for value in values]
