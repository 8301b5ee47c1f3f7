"""Running a step on a Paddle layer."""

from __future__ import annotations

import contextlib
import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import paddle
from paddle.base import unique_name
from paddle.jit.dy2static.program_translator import ProgramTranslator
from paddle.nn.clip import merge_selected_rows
from paddle.nn.layer.norm import _BatchNormBase

from headrace.device import backend
from headrace.device.backend import TooFewValues
from headrace.paddle.device.allocator import gpu_count
from headrace.paddle.device.ranks import Ranks, ranks_of


@contextlib.contextmanager
def running_eagerly() -> Iterator[None]:
    """Layers under `to_static` run as they were written, so that hooks see inside them."""
    was_enabled = ProgramTranslator().enable_to_static
    paddle.jit.enable_to_static(False)
    try:
        yield
    finally:
        paddle.jit.enable_to_static(was_enabled)


class Runtime(backend.Runtime):
    def __init__(self, model: Any, optimizer: Any = None, scaler: Any = None) -> None:
        if not paddle.in_dynamic_mode():
            raise ValueError("a layer needs dynamic mode. In static mode, give hr.device.plan the Program")
        if optimizer is not None and not hasattr(optimizer, "_parameter_list"):
            raise TypeError(f"a Paddle layer needs a Paddle optimizer, not {type(optimizer).__name__}")
        if scaler is not None and not hasattr(scaler, "is_enable"):
            raise TypeError(f"scaler must be a paddle.amp.GradScaler, not {type(scaler).__name__}")
        super().__init__(model, optimizer, scaler)

    def ranks(self) -> Ranks | None:
        return ranks_of(self._model, self._optimizer)

    def layers(self) -> dict[str, Any]:
        return dict(self._model.named_sublayers(include_self=True))

    def trained(self) -> list[Any]:
        listed = (self._optimizer._parameter_list or []) if self._optimizer else []
        if listed and isinstance(listed[0], dict):
            listed = [parameter for group in self._optimizer._param_groups for parameter in group["params"]]
        return [parameter for parameter in listed if not parameter.stop_gradient]

    def parameters(self) -> list[Any]:
        """All that take gradients, the model's and the optimiser's, each once."""
        distinct = {id(p): p for p in (*self._model.parameters(), *self.trained())}
        return [parameter for parameter in distinct.values() if not parameter.stop_gradient]

    def planning(self, training: bool) -> AbstractContextManager[Any]:
        """The mode for a plan. It runs on the real weights, which a layer's own `eval` might change."""
        return paddle.enable_grad() if training else backend.evaluating(self._model, self, flags_only=True)

    def snapshot(self) -> Callable[[], None]:
        owners, groups = [], dict[Any, list[Any]]()
        for layer in self.layers().values():
            # Running statistics are frozen parameters. Frozen matrices are weights, too large to copy.
            state = [
                p for p in layer._parameters.values() if p is not None and p.stop_gradient and p.ndim <= 1
            ]
            if layer._buffers:
                owners.append((layer._buffers, dict(layer._buffers)))
                state += [buffer for buffer in layer._buffers.values() if buffer is not None]
            for tensor in state:
                if tensor.is_dense() and tensor._is_initialized():
                    key = (tensor.dtype, str(tensor.place)) if tensor.ndim == 1 else id(tensor)
                    groups.setdefault(key, []).append(tensor)
        with paddle.no_grad():  # one copy a group: on a GPU, each is a kernel launch
            copies = [
                paddle.concat(group) if len(group) > 1 else group[0].clone() for group in groups.values()
            ]
        # Paddle 3.0's `set_rng_state` serves only the current device.
        host = paddle.base.core.default_cpu_generator()
        host_state, device_state = host.get_state(), paddle.get_rng_state()

        def restore() -> None:
            for owner, buffers in owners:
                owner.update(buffers)
            with paddle.no_grad():
                for group, copy in zip(groups.values(), copies, strict=True):
                    parts = copy.split([len(tensor) for tensor in group]) if len(group) > 1 else [copy]
                    for tensor, values in zip(group, parts, strict=True):
                        paddle.assign(values, tensor)
            host.set_state(host_state)
            paddle.set_rng_state(device_state)

        return restore

    def autocast(self, precision: str | None) -> AbstractContextManager[Any]:
        return paddle.amp.auto_cast(dtype=precision) if precision else contextlib.nullcontext()

    def without_gradients(self) -> AbstractContextManager[Any]:
        return paddle.no_grad()  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def watching_batch_norm(self) -> Iterator[None]:
        """Given one value a channel, Paddle skips the normalisation without a word."""

        def check(name: str, layer: Any, inputs: Any) -> None:
            if inputs and math.prod(inputs[0].shape) == layer._mean.shape[0]:
                raise TooFewValues(f"layer {name!r} got one value a channel")

        with contextlib.ExitStack() as hooks:
            for name, layer in self.layers().items():
                is_norm = isinstance(layer, (_BatchNormBase, paddle.nn.BatchNorm))
                is_local = is_norm and not isinstance(layer, paddle.nn.SyncBatchNorm)
                if is_local and layer.training and not layer._use_global_stats:
                    hooks.callback(layer.register_forward_pre_hook(partial(check, name)).remove)
            yield

    def scale_gradients(self, factor: float) -> None:
        with paddle.no_grad():
            for _, gradient in self._gradients():
                _values_of(gradient).scale_(factor)

    def clear_gradients(self) -> None:
        for parameter in self.parameters():
            parameter.clear_gradient(False)

    def gradients(self) -> list[tuple[Any, Any]]:
        return [(parameter, _dense(gradient, parameter)) for parameter, gradient in self._gradients()]

    def _gradients(self) -> list[tuple[Any, Any]]:
        found = [(parameter, parameter._grad_ivar()) for parameter in self.trained()]
        return [(parameter, gradient) for parameter, gradient in found if gradient is not None]

    def add_gradient(self, parameter: Any, gradient: Any, factor: float) -> None:
        with paddle.no_grad():
            total = gradient * factor
            if (own := parameter._grad_ivar()) is not None:
                total.add_(_dense(own, parameter))
            parameter._copy_gradient_from(total)

    def gradient_norm(self) -> Any:
        squares = []
        with paddle.no_grad():
            for _, gradient in self._gradients():
                if gradient.is_selected_rows():  # a row may be listed several times
                    gradient = _values_of(merge_selected_rows(gradient))
                if gradient.dtype in (paddle.float16, paddle.bfloat16):  # float16 would overflow
                    gradient = gradient.astype("float32")
                squares.append(paddle._C_ops.squared_l2_norm(gradient).astype("float32"))
            return paddle.add_n(squares).sqrt().reshape([]) if squares else paddle.zeros([])

    def clip(self, max_norm: float, norm: Any) -> None:
        with paddle.no_grad():
            factor = (max_norm / (norm + 1e-6)).clip(max=1.0)
            for _, gradient in self._gradients():
                _values_of(gradient).multiply_(factor.astype(gradient.dtype))

    def before_update(self) -> Callable[[BaseException], bool]:
        optimizer = self._optimizer
        is_own = type(optimizer).__module__.startswith("paddle.optimizer.")
        if (
            not is_own
            or optimizer._accumulators
            or optimizer._accumulators_holder
            or optimizer._master_weights
        ):
            return lambda _: False
        names_so_far = dict(unique_name.generator.ids)

        def undo(error: BaseException) -> bool:
            """A first update makes a group's state before it changes any of the group's parameters."""
            names = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
            groups = optimizer._param_groups
            if "_create_accumulators" not in names or (len(groups) > 1 and isinstance(groups[0], dict)):
                return False
            optimizer._accumulators.clear()
            optimizer._master_weights.clear()
            optimizer._already_create_accumulator.clear()
            # A checkpoint finds its state by numbered names, so the next try must get the same numbers.
            unique_name.generator.ids.clear()
            unique_name.generator.ids.update(names_so_far)
            return True

        return undo

    def abandon_step(self, error: BaseException) -> None:
        getattr(self._scaler, "_optimizer_states", {}).pop(id(self._optimizer), None)
        if gpu_count():
            paddle.device.cuda.empty_cache()

    def version(self, leaf: Any) -> int:
        return int(leaf.inplace_version) if isinstance(leaf, paddle.Tensor) else 0

    def concatenate(self, tensors: list[Any]) -> Any:
        return paddle.concat(tensors)


def _values_of(gradient: Any) -> Any:
    """A sparse embedding's gradient cannot be changed in place, but a tensor on its rows' memory can."""
    if not gradient.is_selected_rows():
        return gradient
    return _sharing(gradient.get_selected_rows().get_tensor())


def _dense(gradient: Any, parameter: Any) -> Any:
    """A tensor of its own, since `clear_gradient` takes the memory from the parameter's."""
    if not gradient.is_selected_rows():
        return _sharing(gradient.get_tensor())
    rows = paddle.to_tensor(gradient.rows(), "int64").reshape([-1, 1])
    return paddle.scatter_nd(rows, _values_of(gradient), parameter.shape)


def _sharing(memory: Any) -> Any:
    tensor = paddle.base.core.eager.Tensor()
    tensor.get_tensor()._share_data_with(memory)
    return tensor
