"""The layers that a network is built from."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

import paddle
from paddle.base.layer_helper import LayerHelper
from paddle.static import nn

from headrace.core.errors import one_of
from headrace.paddle.fluid import input as fed
from headrace.paddle.fluid.layers.activations import activate
from headrace.paddle.fluid.layers.operators import append
from headrace.paddle.fluid.mode import static

_DENSE = paddle.base.core.VarDesc.VarType.DENSE_TENSOR


@static
def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
    type: Any = _DENSE,
    stop_gradient: bool = True,
) -> Any:
    """Unlike `fluid.data`, this adds the batch's axis unless a size is unknown, and checks no feed."""
    if type != _DENSE:
        raise NotImplementedError(f"{name!r} has type={type}, but only dense tensors are covered")
    sizes = [-1 if size is None or size < 0 else size for size in shape]
    variable = fed.data(
        name, [-1, *sizes] if append_batch_size and -1 not in sizes else sizes, dtype, lod_level
    )
    variable.desc.set_need_check_feed(False)
    variable.stop_gradient = stop_gradient
    return variable


@static
def fc(
    input: Any,
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Any:
    return activate(nn.fc(input, size, num_flatten_dims, param_attr, bias_attr, name=name), act)


@static
def conv2d(
    input: Any,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Any:
    # Unwrapped, it does not warn of a deprecation that the user of this layer can do nothing about.
    convolve = inspect.unwrap(nn.conv2d)
    window = filter_size, stride, padding, dilation, groups
    return activate(
        convolve(input, num_filters, *window, param_attr, bias_attr, use_cudnn, None, name, data_format), act
    )


@static
def batch_norm(
    input: Any,
    act: str | None = None,
    is_test: bool = False,
    momentum: Any = 0.9,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Any:
    """`in_place` only ever saved memory, which today's executor does by itself."""
    moving = moving_mean_name, moving_variance_name, do_model_average_for_mean_and_var, use_global_stats
    normalised = nn.batch_norm(
        input, None, is_test, momentum, epsilon, param_attr, bias_attr, data_layout, False, name, *moving
    )
    return activate(normalised, act)


@static
def dropout(
    x: Any,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Any:
    """By default this scales when testing, where today's function scales when training."""
    one_of("dropout_implementation", dropout_implementation, ("downgrade_in_infer", "upscale_in_train"))
    if not 0 <= dropout_prob <= 1:
        raise ValueError(f"dropout_prob must be from 0 to 1, not {dropout_prob}")
    seed = seed or paddle.static.default_main_program().random_seed or seed
    return append(
        "dropout",
        {"X": x},
        name,
        others={"Mask": "uint8"},
        dropout_prob=float(dropout_prob),
        is_test=is_test,
        fix_seed=seed is not None,
        seed=seed or 0,
        dropout_implementation=dropout_implementation,
    )


@static
def conv2d_transpose(
    input: Any,
    num_filters: int,
    output_size: Any = None,
    filter_size: Any = None,
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Any:
    window = output_size, filter_size, padding, stride, dilation, groups
    rest = param_attr, bias_attr, use_cudnn, None, name, data_format
    return activate(nn.conv2d_transpose(input, num_filters, *window, *rest), act)


@static
def embedding(
    input: Any,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Any:
    """The ids' last axis has size 1, and the vector takes its place."""
    if is_distributed:
        raise NotImplementedError("embedding's is_distributed is not covered: it needs parameter servers")
    table = LayerHelper("embedding").create_parameter(paddle.ParamAttr._to_attr(param_attr), size, dtype)
    padding = -1 if padding_idx is None else padding_idx + size[0] * (padding_idx < 0)
    return append("lookup_table", {"W": table, "Ids": input}, is_sparse=is_sparse, padding_idx=padding)


@static
def prelu(x: Any, mode: str, param_attr: Any = None, name: str | None = None) -> Any:
    one_of("mode", mode, ("all", "channel", "element"))
    shape = {"all": [1], "channel": [1, *x.shape[1:2], 1, 1], "element": [1, *x.shape[1:]]}[mode]
    slope = LayerHelper("prelu", name=name).create_parameter(
        paddle.ParamAttr._to_attr(param_attr), shape, x.dtype, False, paddle.nn.initializer.Constant(0.25)
    )
    return append("prelu", {"X": x, "Alpha": slope}, name, mode=mode)
