"""Resizing images. Corners are aligned by default, where today's `interpolate` does not align them."""

from __future__ import annotations

from typing import Any

import numpy as np
import paddle
from paddle.base.framework import Variable

from headrace.core.errors import one_of
from headrace.paddle.fluid.layers import shapes
from headrace.paddle.fluid.layers.operators import append, constant
from headrace.paddle.fluid.mode import static


@static
def image_resize(
    input: Any,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    resample: str = "BILINEAR",
    actual_shape: Any = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Any:
    if resample not in ("BILINEAR", "NEAREST"):
        raise NotImplementedError(f"resample={resample!r} is not covered. These are: BILINEAR, NEAREST.")
    one_of("data_format", data_format, ("NCHW", "NHWC"))
    inputs, size = {"X": input}, {"out_h": -1, "out_w": -1}
    if isinstance(out_shape, Variable):
        inputs["OutSize"] = constant(out_shape)
    elif out_shape is not None and paddle.utils._contain_var(out_shape):
        inputs["SizeTensor"] = paddle.utils._convert_to_tensor_list(out_shape)
    elif out_shape is not None:
        size = dict(zip(("out_h", "out_w"), map(int, out_shape), strict=True))
    elif isinstance(scale, Variable) or (scale or 0) > 0:
        # Given a scale, today's kernel steps by it. 1.x stepped by the ratio of the rounded sizes.
        axes = slice(data_format.index("H"), data_format.index("W") + 1)
        lengths = shapes.slice(shapes.shape(input), [0], [axes.start], [axes.stop])
        inputs["OutSize"] = constant(paddle.cast(paddle.cast(lengths, "float32") * scale, "int32"))
        if not isinstance(scale, Variable):
            known = [int(np.float32(n) * np.float32(scale)) if n > 0 else -1 for n in input.shape[axes]]
            size = dict(zip(("out_h", "out_w"), known, strict=True))
    else:
        raise ValueError(f"resizing needs an out_shape, or a scale above zero, not {scale}")
    if actual_shape is not None:
        inputs["OutSize"] = constant(actual_shape)
    method = resample.lower()
    options: dict[str, Any] = {"align_corners": align_corners, "align_mode": align_mode, **size}
    return append(f"{method}_interp", inputs, name, interp_method=method, data_layout=data_format, **options)


def resize_bilinear(
    input: Any,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    actual_shape: Any = None,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Any:
    options = actual_shape, align_corners, align_mode, data_format
    return image_resize(input, out_shape, scale, name, "BILINEAR", *options)


def resize_nearest(
    input: Any,
    out_shape: Any = None,
    scale: Any = None,
    name: str | None = None,
    actual_shape: Any = None,
    align_corners: bool = True,
    data_format: str = "NCHW",
) -> Any:
    return image_resize(input, out_shape, scale, name, "NEAREST", actual_shape, align_corners, 1, data_format)
