"""Small stacks of layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from headrace.paddle.fluid import layers
from headrace.paddle.fluid.names import refuse_others

__all__ = ["glu", "img_conv_group", "simple_img_conv_pool"]


def simple_img_conv_pool(
    input: Any,
    num_filters: int,
    filter_size: Any,
    pool_size: Any,
    pool_stride: Any,
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Any = 1,
    conv_padding: Any = 0,
    conv_dilation: Any = 1,
    conv_groups: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Any:
    window = filter_size, conv_stride, conv_padding, conv_dilation, conv_groups
    maps = layers.conv2d(input, num_filters, *window, param_attr, bias_attr, use_cudnn, act)
    return layers.pool2d(maps, pool_size, pool_type, pool_stride, pool_padding, global_pooling, use_cudnn)


def img_conv_group(
    input: Any,
    conv_num_filter: Sequence[int],
    pool_size: Any,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Any = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Any:
    """Each option of the convolutions is one value for all, or a list with one for each."""
    options = conv_padding, conv_filter_size, param_attr, conv_with_batchnorm, conv_batchnorm_drop_rate
    lists = [each if isinstance(each, (list, tuple)) else [each] * len(conv_num_filter) for each in options]
    for filters, padding, size, attr, normalises, drop_rate in zip(conv_num_filter, *lists, strict=True):
        act = None if normalises else conv_act
        input = layers.conv2d(input, filters, size, 1, padding, param_attr=attr, use_cudnn=use_cudnn, act=act)
        if normalises:
            input = layers.batch_norm(input, conv_act)
            if abs(drop_rate) > 1e-5:
                input = layers.dropout(input, drop_rate)
    return layers.pool2d(input, pool_size, pool_type, pool_stride, use_cudnn=use_cudnn)


def glu(input: Any, dim: int = -1) -> Any:
    values, gates = layers.split(input, 2, dim)
    return layers.elementwise_mul(values, layers.sigmoid(gates))


refuse_others(__name__)
