"""Layers that rearrange a tensor, or take a part of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import paddle

from headrace.core.errors import one_of
from headrace.paddle.fluid.layers.activations import activate
from headrace.paddle.fluid.layers.operators import append, constant
from headrace.paddle.fluid.mode import static


@static
def shape(input: Any) -> Any:
    return constant(append("shape", {"Input": input}, dtype="int32"))


@static
def reshape(
    x: Any,
    shape: Any,
    actual_shape: Any = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Any:
    """`inplace` only ever saved memory, which today's executor does by itself."""
    if actual_shape is None:
        return activate(paddle.reshape(x, shape, name), act)
    inputs = {"X": x, "Shape": constant(actual_shape)}
    out = append("reshape2", inputs, name, others={"XShape": x.dtype}, shape=list(shape))
    out.desc.set_shape(paddle.reshape(x, shape).shape)
    return activate(out, act)


@static
def flatten(x: Any, axis: int = 1, name: str | None = None) -> Any:
    """Always gives a matrix, whose rows are the axes before `axis`."""
    if not 0 <= axis <= len(x.shape):
        raise ValueError(f"flatten's axis must be from 0 to {len(x.shape)}, not {axis}")
    columns = x.shape[axis:]
    if -1 not in columns:
        return paddle.reshape(x, [-1, math.prod(columns)], name)
    if axis == 0:
        return paddle.reshape(x, [1, -1], name)
    return paddle.flatten(paddle.flatten(x, axis), 0, axis - 1, name)


@static
def transpose(x: Any, perm: Sequence[int], name: str | None = None) -> Any:
    return paddle.transpose(x, list(perm), name)


@static
def squeeze(input: Any, axes: Sequence[int], name: str | None = None) -> Any:
    return append("squeeze2", {"X": input}, name, others={"XShape": input.dtype}, axes=list(axes))


@static
def unsqueeze(input: Any, axes: Any, name: str | None = None) -> Any:
    return paddle.unsqueeze(input, axes, name)


@static
def split(input: Any, num_or_sections: Any, dim: Any = -1, name: str | None = None) -> Any:
    return paddle.split(input, num_or_sections, dim, name)


@static
def stack(x: Any, axis: int = 0) -> Any:
    return paddle.stack(x if isinstance(x, (list, tuple)) else [x], axis)


@static
def slice(input: Any, axes: Sequence[int], starts: Any, ends: Any) -> Any:
    return paddle.slice(input, axes, starts, ends)


@static
def gather(input: Any, index: Any, overwrite: bool = True) -> Any:
    """A row that is taken twice gets the sum of its gradients. With `overwrite`, 1.x gave it the last."""
    if overwrite and not input.stop_gradient:
        raise NotImplementedError(
            "gather with overwrite=True is not covered where a gradient passes\n"
            "  Give overwrite=False, which differs only in that a repeated index sums its gradients."
        )
    return paddle.gather(input, index)


@static
def expand(x: Any, expand_times: Any, name: str | None = None) -> Any:
    return paddle.tile(x, expand_times, name)


@static
def one_hot(input: Any, depth: int, allow_out_of_range: bool = False) -> Any:
    """The last axis has size 1, and `depth` takes its place."""
    if input.shape[-1] != 1:
        raise ValueError(f"one_hot takes a last axis of size 1, but {input.name} has shape {input.shape}")
    if allow_out_of_range:
        classes = paddle.arange(depth, dtype=input.dtype)
        return constant(paddle.cast(paddle.equal(input, classes), "float32"))
    return constant(paddle.nn.functional.one_hot(paddle.squeeze(input, -1), depth))


@static
def pad(x: Any, paddings: Sequence[int], pad_value: float = 0.0, name: str | None = None) -> Any:
    return append("pad", {"X": x}, name, paddings=list(paddings), pad_value=float(pad_value))


@static
def pad2d(
    input: Any,
    paddings: Sequence[int] = (0, 0, 0, 0),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    one_of("mode", mode, ("constant", "reflect", "edge"))
    one_of("data_format", data_format, ("NCHW", "NHWC"))
    top, bottom, left, right = paddings
    depth = data_format.index("H")
    padded = append(
        "pad3d",
        {"X": paddle.unsqueeze(input, depth)},
        name,
        paddings=[left, right, top, bottom, 0, 0],
        mode="replicate" if mode == "edge" else mode,
        value=float(pad_value),
        data_format=data_format.replace("H", "DH"),
    )
    return paddle.squeeze(padded, depth)
