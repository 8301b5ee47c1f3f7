"""Running a step on a torch module."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from headrace.core.errors import log
from headrace.device import backend
from headrace.device.backend import TooFewValues
from headrace.device.explaining.explanation import is_at_host_cap
from headrace.device.explaining.messages import is_from_onednn
from headrace.torch.device.ranks import Ranks, ranks_of


class Runtime(backend.Runtime):
    def __init__(self, model: Any, optimizer: Any = None, scaler: Any = None) -> None:
        if optimizer is not None and not hasattr(optimizer, "param_groups"):
            raise TypeError(f"a torch module needs a torch optimizer, not {type(optimizer).__name__}")
        if scaler is not None and not hasattr(scaler, "get_scale"):
            raise TypeError(f"scaler must be a torch.amp.GradScaler, not {type(scaler).__name__}")
        super().__init__(model, optimizer, scaler)

    def ranks(self) -> Ranks | None:
        return ranks_of(self._model, self._optimizer)

    def layers(self) -> dict[str, Any]:
        return dict(self._model.named_modules())

    def trained(self) -> list[Any]:
        groups = self._optimizer.param_groups if self._optimizer else []
        return [parameter for group in groups for parameter in group["params"]]

    def snapshot(self) -> Callable[[], None]:
        owners = [(layer._buffers, dict(layer._buffers)) for layer in self._model.modules() if layer._buffers]
        groups: dict[Any, list[Any]] = {}
        for _, buffers in owners:
            for buffer in buffers.values():
                if buffer is not None and buffer.layout == torch.strided and not _is_lazy(buffer):
                    groups.setdefault((buffer.device, buffer.dtype), []).append(buffer)
        with torch.no_grad():  # one copy a group: on a GPU, each is a kernel launch
            copies = [torch.cat([buffer.reshape(-1) for buffer in group]) for group in groups.values()]
        host = torch.get_rng_state()
        gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []

        @torch.no_grad()  # type: ignore[untyped-decorator]
        def restore() -> None:
            for owner, buffers in owners:
                owner.update(buffers)
            for group, copy in zip(groups.values(), copies, strict=True):
                for buffer, values in zip(
                    group, copy.split([buffer.numel() for buffer in group]), strict=True
                ):
                    if not torch.equal(buffer, values.view_as(buffer)):  # an expanded one cannot be written
                        buffer.copy_(values.view_as(buffer))
            torch.set_rng_state(host)
            torch.cuda.set_rng_state_all(gpus)

        return restore  # type: ignore[no-any-return]

    def autocast(self, precision: str | None) -> AbstractContextManager[Any]:
        if precision is None:
            return contextlib.nullcontext()
        device = next((parameter.device.type for parameter in self._model.parameters()), "cpu")
        return torch.autocast(device, getattr(torch, precision))  # type: ignore[no-any-return]

    def without_gradients(self) -> AbstractContextManager[Any]:
        return torch.no_grad()  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def watching_batch_norm(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise TooFewValues("a layer got one value a channel") from error

    def scale_gradients(self, factor: float) -> None:
        for parameter in self.trained():
            if parameter.grad is not None:
                parameter.grad.mul_(factor)

    def clear_gradients(self) -> None:
        for parameter in (*self._model.parameters(), *self.trained()):
            parameter.grad = None

    def gradients(self) -> list[tuple[Any, Any]]:
        return [(parameter, parameter.grad) for parameter in self.trained() if parameter.grad is not None]

    def add_gradient(self, parameter: Any, gradient: Any, factor: float) -> None:
        if parameter.grad is None:
            parameter.grad = gradient * factor
        else:
            parameter.grad.add_(gradient, alpha=factor)

    def gradient_norm(self) -> Any:
        norms = []
        for _, gradient in self.gradients():
            values = gradient.coalesce().values() if gradient.is_sparse else gradient
            wide = torch.promote_types(values.dtype, torch.float32)  # float16 would overflow
            norms.append(torch.linalg.vector_norm(values, dtype=wide))
        if not norms:
            return torch.zeros(())
        return torch.linalg.vector_norm(torch.stack([norm.to(norms[0].device) for norm in norms]))

    def clip(self, max_norm: float, norm: Any) -> None:
        factor = (max_norm / (norm + 1e-6)).clamp(max=1.0)
        for _, gradient in self.gradients():
            gradient.mul_(factor.to(gradient.device))

    def before_update(self) -> Callable[[BaseException], bool]:
        optimizer = self._optimizer
        # Only a first update can be undone, by dropping its state. Others' optimisers may write through
        # `.data`, and fused kernels directly, which no version counts.
        is_simple = type(optimizer).__module__.startswith("torch.optim.") and not optimizer.defaults.get(
            "fused"
        )
        if not is_simple or any(optimizer.state.values()):
            return lambda _: False
        versions = [parameter._version for parameter in self.trained()]

        def undo(_: BaseException) -> bool:
            if untouched := versions == [parameter._version for parameter in self.trained()]:
                optimizer.state.clear()
            return untouched

        return undo

    def abandon_step(self, error: BaseException) -> None:
        # Once it has had no room for a kernel, oneDNN can make no other. Some layers then call the missing
        # kernel all the same, which ends the process. So it must not run at the edge of a cap.
        if torch.backends.mkldnn.enabled and (is_from_onednn(error) or is_at_host_cap(error)):
            torch.backends.mkldnn.enabled = False
            log.warning("headrace: oneDNN does not survive a lack of memory; using torch's own CPU kernels")
        # A failed backward pass leaves its graph in the engine's queue, until the next pass empties that.
        with torch.inference_mode(False), torch.enable_grad():
            torch.zeros((), requires_grad=True, device="cpu").neg().backward()
        torch.clear_autocast_cache()
        getattr(self._scaler, "_per_optimizer_states", {}).pop(id(self._optimizer), None)
        torch.cuda.empty_cache()

    def version(self, leaf: Any) -> int:
        return int(leaf._version) if isinstance(leaf, torch.Tensor) and not leaf.is_inference() else 0

    def concatenate(self, tensors: list[Any]) -> Any:
        return torch.cat(tensors)


def _is_lazy(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.parameter.UninitializedTensorMixin)
