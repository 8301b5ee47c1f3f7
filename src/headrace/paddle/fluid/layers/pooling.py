"""`pool2d`, which today's Paddle has split into functions with other keywords."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from paddle.utils import convert_to_list

from headrace.core.errors import one_of
from headrace.paddle.fluid.layers.operators import append, require_variable
from headrace.paddle.fluid.mode import static


@static
def pool2d(
    input: Any,
    pool_size: Any = -1,
    pool_type: str = "max",
    pool_stride: Any = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Any:
    one_of("pool_type", pool_type, ("max", "avg"))
    one_of("data_format", data_format, ("NCHW", "NHWC"))
    if pool_size == -1 and not global_pooling:
        raise ValueError("pool2d needs a pool_size, or global_pooling=True")
    sizes = convert_to_list(1 if global_pooling else pool_size, 2, "pool_size")
    strides = convert_to_list(pool_stride, 2, "pool_stride")
    algorithm, paddings = _padding(pool_padding, data_format)
    if algorithm == "VALID" and ceil_mode:
        raise ValueError("pool_padding='VALID' rounds down, so it cannot go with ceil_mode=True")
    if pool_type == "avg" and not exclusive and not global_pooling:
        # 1.x divided by the whole window even where it overhangs the padding. With real zeros none does.
        if algorithm == "SAME":
            paddings = _same_padding(require_variable("pool2d", input), sizes, strides, data_format)
        if ceil_mode:
            paddings[1::2] = [
                after + stride - 1 for after, stride in zip(paddings[1::2], strides, strict=True)
            ]
        input = _pad(input, paddings, data_format)
        algorithm, paddings, ceil_mode = "EXPLICIT", [0] * 4, False
    return append(
        "pool2d",
        {"X": input},
        name,
        pooling_type=pool_type,
        ksize=sizes,
        strides=strides,
        paddings=paddings,
        padding_algorithm=algorithm,
        global_pooling=global_pooling,
        use_cudnn=use_cudnn,
        ceil_mode=ceil_mode,
        exclusive=exclusive,
        data_format=data_format,
    )


def _padding(padding: Any, data_format: str) -> tuple[str, list[int]]:
    """Top, bottom, left and right, from a word, a number, two or four numbers, or a pair for each axis."""
    if isinstance(padding, str):
        one_of("pool_padding", padding.upper(), ("SAME", "VALID"))
        return padding.upper(), [0] * 4
    four = isinstance(padding, (list, tuple)) and len(padding) == 4
    if four and isinstance(padding[0], (list, tuple)):
        pairs = dict(zip(data_format, padding, strict=True))
        if any([*pairs["N"], *pairs["C"]]):
            raise ValueError(f"pool_padding={padding} pads the batch or the channels of {data_format}")
        padding = [*pairs["H"], *pairs["W"]]
    if four:
        return "EXPLICIT", convert_to_list(padding, 4, "pool_padding")
    rows, columns = convert_to_list(padding, 2, "pool_padding")
    return "EXPLICIT", [rows, rows, columns, columns]


def _same_padding(input: Any, sizes: Sequence[int], strides: Sequence[int], data_format: str) -> list[int]:
    paddings = []
    for axis, size, stride in zip("HW", sizes, strides, strict=True):
        if (length := input.shape[data_format.index(axis)]) < 0:
            raise NotImplementedError(
                "pool_padding='SAME' with exclusive=False needs a fixed height and width"
            )
        total = max(size - (length % stride or stride), 0)
        paddings += [total // 2, total - total // 2]
    return paddings


def _pad(input: Any, paddings: Sequence[int], data_format: str) -> Any:
    by_axis = {"N": (0, 0), "C": (0, 0), "H": paddings[:2], "W": paddings[2:]}
    return append("pad", {"X": input}, paddings=[side for axis in data_format for side in by_axis[axis]])


@static
def adaptive_pool2d(
    input: Any, pool_size: Any, pool_type: str = "max", require_index: bool = False, name: str | None = None
) -> Any:
    one_of("pool_type", pool_type, ("max", "avg"))
    sizes = convert_to_list(pool_size, 2, "pool_size")
    if pool_type == "avg":
        if require_index:
            raise ValueError("require_index=True needs pool_type='max'")
        return append("pool2d", {"X": input}, name, pooling_type="avg", ksize=sizes, adaptive=True)
    index = require_variable("adaptive_pool2d", input).block.create_var(dtype="int32", stop_gradient=True)
    out = append(
        "max_pool2d_with_index", {"X": input}, name, others={"Mask": index}, ksize=sizes, adaptive=True
    )
    return (out, index) if require_index else out
