"""Activations. Where today's kernel has dropped a 1.x argument, it is built from simpler ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.paddle.fluid.layers.operators import append
from headrace.paddle.fluid.mode import static

_BY_NAME: dict[str, Callable[..., Any]] = {}


def activate(x: Any, act: str | None) -> Any:
    """A layer's `act=`."""
    if act is None:
        return x
    if not isinstance(act, str) or act not in _BY_NAME:
        raise NotImplementedError(f"act={act!r} is not covered. These are: {', '.join(sorted(_BY_NAME))}.")
    return _BY_NAME[act](x)


def _activation(function: Callable[..., Any]) -> Callable[..., Any]:
    _BY_NAME[function.__name__] = function
    return static(function)


def without_arguments(kind: str) -> Callable[..., Any]:
    def activation(x: Any, name: str | None = None) -> Any:
        return append(kind, {"X": x}, name)

    activation.__name__ = activation.__qualname__ = kind
    return _activation(activation)


logsigmoid = without_arguments("logsigmoid")
relu = without_arguments("relu")
sigmoid = without_arguments("sigmoid")
softplus = without_arguments("softplus")
softsign = without_arguments("softsign")
tanh = without_arguments("tanh")


@_activation
def softmax(input: Any, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Any:
    return append("softmax", {"X": input}, name, axis=axis)


@_activation
def leaky_relu(x: Any, alpha: float = 0.02, name: str | None = None) -> Any:
    return append("leaky_relu", {"X": x}, name, alpha=float(alpha))


@_activation
def elu(x: Any, alpha: float = 1.0, name: str | None = None) -> Any:
    return append("elu", {"X": x}, name, alpha=float(alpha))


@_activation
def gelu(x: Any, approximate: bool = False) -> Any:
    return append("gelu", {"X": x}, approximate=approximate)


@_activation
def brelu(x: Any, t_min: float = 0.0, t_max: float = 24.0, name: str | None = None) -> Any:
    return append("brelu", {"X": x}, name, t_min=float(t_min), t_max=float(t_max))


@_activation
def relu6(x: Any, threshold: float = 6.0, name: str | None = None) -> Any:
    return brelu(x, 0, threshold, name)


@_activation
def hard_sigmoid(x: Any, slope: float = 0.2, offset: float = 0.5, name: str | None = None) -> Any:
    return append("hard_sigmoid", {"X": x}, name, slope=float(slope), offset=float(offset))


@_activation
def swish(x: Any, beta: float = 1.0, name: str | None = None) -> Any:
    if beta != 1:
        raise NotImplementedError("swish's beta is not covered. Paddle 1.8 ignored it, so leave it out.")
    return append("swish", {"X": x}, name)


@_activation
def hard_swish(
    x: Any, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0, name: str | None = None
) -> Any:
    if threshold != scale:
        raise NotImplementedError(
            "hard_swish's threshold must equal its scale: 1.8's gradient was wrong otherwise"
        )
    return append("elementwise_mul", {"X": x, "Y": hard_sigmoid(x, 1 / scale, offset / scale)}, name)
