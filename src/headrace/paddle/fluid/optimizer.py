"""Today's optimisers, with the keywords and the arithmetic of 1.x."""

from __future__ import annotations

from typing import Any

import paddle
from paddle import optimizer

from headrace.paddle.fluid import mode
from headrace.paddle.fluid.layers.operators import append, scale
from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "SGD",
    "Adadelta",
    "AdadeltaOptimizer",
    "Adagrad",
    "AdagradOptimizer",
    "Adam",
    "AdamOptimizer",
    "Adamax",
    "AdamaxOptimizer",
    "Momentum",
    "MomentumOptimizer",
    "RMSProp",
    "RMSPropOptimizer",
    "SGDOptimizer",
]


class _Optimizer(optimizer.Optimizer):  # type: ignore[misc]
    def _start(self, rate: Any, parameters: Any, decay: Any, clip: Any, name: str | None, **own: Any) -> None:
        mode.enter()
        shared = {"parameters": parameters, "weight_decay": decay, "grad_clip": clip, "name": name}
        if isinstance(rate, paddle.static.Variable):
            super().__init__(learning_rate=0.0, **shared, **own)
            self._learning_rate_map[rate.block.program] = self._learning_rate = rate
        else:
            super().__init__(learning_rate=float(rate), **shared, **own)

    def minimize(
        self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
    ) -> Any:
        return super().minimize(loss, startup_program, parameter_list, no_grad_set)


class SGD(_Optimizer, optimizer.SGD):  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: Any,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        self._start(learning_rate, parameter_list, regularization, grad_clip, name)


class Momentum(_Optimizer, optimizer.Momentum):  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: Any,
        momentum: float,
        parameter_list: Any = None,
        use_nesterov: bool = False,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        own = {"momentum": momentum, "use_nesterov": use_nesterov}
        self._start(learning_rate, parameter_list, regularization, grad_clip, name, **own)


class Adam(_Optimizer, optimizer.Adam):  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}
        self._start(learning_rate, parameter_list, regularization, grad_clip, name, **own)
        self._given_epsilon = epsilon

    def _append_optimize_op(self, block: Any, param_and_grad: Any) -> Any:
        """Today's kernel multiplies epsilon by sqrt(1 - beta2^t), which 1.x did not. This undoes it."""
        power = self._get_accumulator(self._beta2_pow_acc_str, param_and_grad[0])
        self._epsilon = scale(append("rsqrt", {"X": scale(power, -1, 1)}), self._given_epsilon)
        return super()._append_optimize_op(block, param_and_grad)


class Adamax(_Optimizer, optimizer.Adamax):  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        own = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon}
        self._start(learning_rate, parameter_list, regularization, grad_clip, name, **own)


class Adagrad(_Optimizer, optimizer.Adagrad):  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-6,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        own = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        self._start(learning_rate, parameter_list, regularization, grad_clip, name, **own)


class Adadelta(_Optimizer, optimizer.Adadelta):  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        self._start(learning_rate, parameter_list, regularization, grad_clip, name, epsilon=epsilon, rho=rho)

    def _create_param_lr(self, param_and_grad: Any) -> Any:
        """1.x ignored the learning rate. At zero, today's kernel only updates the two averages."""
        return scale(self._global_learning_rate(), 0)

    def _append_optimize_op(self, block: Any, param_and_grad: Any) -> Any:
        """1.x took its step from the averages after that update, and today's kernel from before it."""
        super()._append_optimize_op(block, param_and_grad)
        parameter, gradient = param_and_grad
        steps, gradients = (
            scale(self._get_accumulator(average, parameter), 1, self._epsilon)
            for average in (self._avg_squared_update_acc_str, self._avg_squared_grad_acc_str)
        )
        rate = append("sqrt", {"X": append("elementwise_div", {"X": steps, "Y": gradients})})
        step = append("elementwise_mul", {"X": rate, "Y": gradient})
        return block.append_op(
            type="elementwise_sub", inputs={"X": parameter, "Y": step}, outputs={"Out": parameter}
        )


class RMSProp(_Optimizer, optimizer.RMSProp):  # type: ignore[misc]
    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        own = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}
        self._start(learning_rate, parameter_list, regularization, grad_clip, name, **own)


SGDOptimizer, MomentumOptimizer, AdamOptimizer, AdamaxOptimizer = SGD, Momentum, Adam, Adamax
AdagradOptimizer, AdadeltaOptimizer, RMSPropOptimizer = Adagrad, Adadelta, RMSProp

refuse_others(__name__)
