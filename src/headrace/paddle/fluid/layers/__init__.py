"""The layers of an ordinary classifier, with their 1.x keywords and meaning."""

from headrace.paddle.fluid.layers.activations import (
    brelu,
    elu,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    logsigmoid,
    relu,
    relu6,
    sigmoid,
    softmax,
    softplus,
    softsign,
    swish,
    tanh,
)
from headrace.paddle.fluid.layers.measures import accuracy, cross_entropy, mean, square_error_cost
from headrace.paddle.fluid.layers.network import batch_norm, conv2d, data, dropout, elementwise_add, fc
from headrace.paddle.fluid.layers.pooling import pool2d
from headrace.paddle.fluid.layers.python_op import py_func
from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "accuracy",
    "batch_norm",
    "brelu",
    "conv2d",
    "cross_entropy",
    "data",
    "dropout",
    "elementwise_add",
    "elu",
    "fc",
    "gelu",
    "hard_sigmoid",
    "hard_swish",
    "leaky_relu",
    "logsigmoid",
    "mean",
    "pool2d",
    "py_func",
    "relu",
    "relu6",
    "sigmoid",
    "softmax",
    "softplus",
    "softsign",
    "square_error_cost",
    "swish",
    "tanh",
]

refuse_others(__name__)
