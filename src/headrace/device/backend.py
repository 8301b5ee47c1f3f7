"""What the device tools need of a framework. Its own `device` package supplies it."""

from __future__ import annotations

import contextlib
import importlib
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from headrace.core.errors import one_of
from headrace.device.batches import Samples
from headrace.device.predict.ledger import Ledger
from headrace.device.predict.timeline import Timeline
from headrace.device.train.ranks import Ranks

LossFunction = Callable[[Any, Any], Any]
NO_AUTOCAST = "Paddle cannot measure mixed precision on a CPU, so these figures are for full precision."


class Untraceable(Exception):
    """What a step allocates cannot be known without running it."""


class TooFewValues(ValueError):
    """A batch norm was given one value a channel, which has no variance."""


@dataclass(frozen=True)
class Workload:
    """A step to predict. A static program has no `loss_fn`, `samples` or `optimizer`."""

    model: Any
    loss_fn: Any = None
    samples: Samples = cast(Samples, None)  # noqa: RUF009
    optimizer: Any = None
    precision: str | None = None
    training: bool = True
    feed: dict[str, list[int]] = field(default_factory=dict)  # the shapes of a program's example


class Runtime(ABC):
    """A model, with its optimiser and loss scaler if it has them."""

    def __init__(self, model: Any, optimizer: Any, scaler: Any) -> None:
        self._model, self._optimizer, self._scaler = model, optimizer, scaler

    def backward(self, loss: Any, factor: float) -> None:
        loss = loss if factor == 1 else loss * factor
        (self._scaler.scale(loss) if self._scaler else loss).backward()

    def skip_backward(self, loss: Any) -> None:
        """A scaler sets itself up in its first `scale`, and cannot unscale others' gradients before that."""
        if self._scaler:
            self._scaler.scale(loss)

    def unscale(self) -> None:
        if self._scaler:
            self._scaler.unscale_(self._optimizer)

    def update(self) -> None:
        if self._scaler:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        else:
            self._optimizer.step()

    @abstractmethod
    def ranks(self) -> Ranks | None:
        """Those of the model's data-parallel wrapper. Raises ValueError for another kind of parallelism."""

    @abstractmethod
    def trained(self) -> list[Any]: ...

    @abstractmethod
    def snapshot(self) -> Callable[[], None]:
        """A function that puts running statistics and the framework's generators back as they are now."""

    @abstractmethod
    def autocast(self, precision: str | None) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def without_gradients(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def layers(self) -> dict[str, Any]: ...

    @abstractmethod
    def watching_batch_norm(self) -> AbstractContextManager[Any]:
        """Raises `TooFewValues` for a batch norm that has too little to work on."""

    @abstractmethod
    def scale_gradients(self, factor: float) -> None: ...

    @abstractmethod
    def clear_gradients(self) -> None: ...

    @abstractmethod
    def gradients(self) -> list[tuple[Any, Any]]:
        """Each trained parameter that has a gradient, with it. They outlast `clear_gradients`."""

    @abstractmethod
    def add_gradient(self, parameter: Any, gradient: Any, factor: float) -> None:
        """Adds `gradient` times `factor` to the parameter's own, if any. `gradient` stays as it is."""

    @abstractmethod
    def gradient_norm(self) -> Any:
        """Of all the gradients together, as a tensor."""

    @abstractmethod
    def clip(self, max_norm: float, norm: Any) -> None:
        """`norm` is the gradients' now."""

    @abstractmethod
    def before_update(self) -> Callable[[BaseException], bool]:
        """A function that undoes a failed update if it can, and says whether it did."""

    @abstractmethod
    def abandon_step(self, error: BaseException) -> None:
        """Free what the framework still holds of a failed attempt."""

    @abstractmethod
    def version(self, leaf: Any) -> int:
        """A number that changes when a tensor is changed in place."""

    @abstractmethod
    def concatenate(self, tensors: list[Any]) -> Any: ...


class Backend(Protocol):
    def Runtime(self, model: Any, optimizer: Any = None, scaler: Any = None) -> Runtime: ...

    def trace(self, workload: Workload, size: int) -> Ledger:
        """The step at a batch size, without allocating it."""

    def measure(self, workload: Workload, size: int) -> Timeline:
        """The step really run, with the model and the optimiser left as they were."""


_MODELS = {("torch", "Module"): "torch", ("paddle", "Layer"): "paddle", ("paddle", "Program"): "paddle"}


def backend_for(model: Any) -> Backend:
    for name in _class_names(model) & _MODELS.keys():
        return cast(Backend, importlib.import_module(f"headrace.{_MODELS[name]}.device"))
    raise TypeError(f"the model must be a paddle.nn.Layer or a torch.nn.Module, not {type(model).__name__}")


def is_program(model: Any) -> bool:
    return ("paddle", "Program") in _class_names(model)


def _class_names(model: Any) -> set[tuple[str, str]]:
    return {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(model).__mro__}


def check_loss_fn(loss_fn: Any) -> None:
    if not callable(loss_fn):
        raise TypeError(f"loss_fn must be a function of (model, batch), not {type(loss_fn).__name__}")


def precision_name(precision: Any) -> str | None:
    """Of a name, or of a torch, Paddle or NumPy dtype. None is full precision."""
    if precision is None:
        return None
    name = precision
    if not isinstance(precision, str):
        name = getattr(precision, "__name__", str(precision)).rpartition(".")[2].lower()
        name = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32"}.get(name, name)  # Paddle's old IR
    one_of("precision", name, ("float16", "bfloat16", "float32"))
    return None if name == "float32" else str(name)


def snapshot(runtime: Runtime) -> Callable[[], None]:
    """The runtime's snapshot, and the global generators that a model may draw from too."""
    restore_framework, python, numpy = runtime.snapshot(), random.getstate(), np.random.get_state()

    def restore() -> None:
        restore_framework()
        random.setstate(python)
        np.random.set_state(numpy)

    return restore


@contextlib.contextmanager
def evaluating(model: Any, runtime: Runtime, flags_only: bool = False) -> Iterator[None]:
    """Each layer gets its own mode back, since frozen batch norms stay out of training.

    A layer's `eval` may do more than set the flag, such as merge an adapter into the weights, which its
    `train` undoes. `flags_only` calls neither.
    """
    modes = [(layer, layer.training) for layer in runtime.layers().values()]
    try:
        if flags_only:
            for layer, _ in modes:
                layer.training = False
        else:
            model.eval()
        with runtime.without_gradients():
            yield
    finally:
        for layer, training in modes:  # parents come first
            if layer.training != training and not flags_only:
                (layer.train if training else layer.eval)()
            layer.training = training


@contextlib.contextmanager
def attributes_restored(runtime: Runtime) -> Iterator[None]:
    """Layers cache things such as grids and masks, and must not keep those of a trace."""
    containers: list[Any] = [vars(layer) for layer in runtime.layers().values()]
    containers += [value for own in containers for value in own.values() if isinstance(value, (dict, list))]
    contents = [(held, list(held.items() if isinstance(held, dict) else held)) for held in containers]
    try:
        yield
    finally:
        for container, content in contents:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(content)
