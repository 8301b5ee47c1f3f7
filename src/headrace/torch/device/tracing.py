"""A torch step on stand-ins for the model's tensors: fake ones to trace it, copies to measure it."""

from __future__ import annotations

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves

from headrace.device import backend
from headrace.device.backend import Untraceable, Workload
from headrace.device.batches import repeat_rows
from headrace.device.losses import read_loss
from headrace.device.parts import leaves_of
from headrace.device.predict.ledger import Ledger
from headrace.device.predict.timeline import (
    BACKWARD,
    BATCH,
    EVALUATION,
    FORWARD,
    OUTSIDE_LAYERS,
    UPDATE,
    Kind,
    Timeline,
)
from headrace.torch.device.recorder import Recorder
from headrace.torch.device.runtime import Runtime


def trace(workload: Workload, size: int) -> Ledger:
    if not any(isinstance(leaf, torch.Tensor) for leaf in leaves_of(workload.samples.batch)):
        raise Untraceable("the batch holds no tensors")
    with _quiet(logging.getLogger(FakeTensorMode.__module__)):
        return _record(workload, size, FakeTensorMode(allow_non_fake_inputs=True))


def measure(workload: Workload, size: int) -> Timeline:
    return _record(workload, size, None).timeline()


def _record(workload: Workload, size: int, fake_mode: Any) -> Ledger:
    runtime = Runtime(workload.model, workload.optimizer)
    if any(torch.nn.parameter.is_lazy(parameter) for parameter in workload.model.parameters()):
        raise ValueError("the model has lazy layers, whose sizes are not known yet: run it once first")
    recorder = Recorder(fake_mode, FORWARD if workload.training else EVALUATION)
    with contextlib.ExitStack() as stack:
        if fake_mode:  # a fake operator draws nothing, and the buffers may be on the meta device
            stack.callback(backend.snapshot(Runtime(torch.nn.Module())))
        else:
            stack.callback(backend.snapshot(runtime))
        stack.enter_context(backend.attributes_restored(runtime))
        stack.enter_context(fake_mode or contextlib.nullcontext())
        stand_ins = _StandIns(recorder, is_fake=fake_mode is not None)
        stand_ins.install(runtime)
        batch = workload.samples.resized(size, stand_ins.for_batch)
        held = leaves_of(batch)  # the caller of a real step holds on to its batch too
        optimizer = _copy_optimizer(workload.optimizer, stand_ins) if workload.optimizer else None
        stack.enter_context(
            torch.enable_grad() if workload.training else backend.evaluating(workload.model, runtime)
        )
        stack.enter_context(recorder)
        recorder.ledger.advance(recorder.phase, BATCH)
        with runtime.autocast(workload.precision):
            loss = read_loss(workload.loss_fn(workload.model, batch)).mean
        if workload.training:
            _train(recorder, loss, stand_ins.layers, optimizer)
        ledger = recorder.finish()
        del held
        return ledger


def _train(recorder: Recorder, loss: Any, layers: dict[Any, str], optimizer: Any) -> None:
    recorder.phase = BACKWARD
    trained = [tensor for tensor in layers if tensor.requires_grad]
    if not trained:
        raise ValueError("the model has no parameter to train: for an evaluation step, pass training=False")
    # `inputs` keeps gradients off real parameters that loss_fn reaches some other way.
    loss.backward(inputs=trained)
    for parameter in trained:
        if parameter.grad is None and layers[parameter] == OUTSIDE_LAYERS:
            parameter.grad = torch.zeros_like(parameter)
        recorder.label(parameter.grad, layers[parameter], Kind.GRADIENTS)
    if optimizer:
        recorder.phase = UPDATE
        optimizer.step()
        # The first update makes the state, and every later step has it from the start.
        for parameter, state in optimizer.state.items():
            for tensor in tree_leaves(state):
                recorder.keep(tensor, layers[parameter], Kind.OPTIMIZER)


class _StandIns:
    def __init__(self, recorder: Recorder, is_fake: bool) -> None:
        self.layers: dict[Any, str] = {}
        self._recorder, self._is_fake = recorder, is_fake
        self._made: dict[Any, Any] = {}

    def install(self, runtime: Runtime) -> None:
        for name, layer in runtime.layers().items():
            if isinstance(layer, torch.jit.ScriptModule):
                raise ValueError("plan needs the model as it was before torch.jit.script or trace")
            self._recorder.follow(name, layer)
            for tensors in (layer._parameters, layer._buffers):
                for key, tensor in tensors.items():
                    if tensor is not None:
                        tensors[key] = self.for_model(tensor, name or key)

    def for_model(self, tensor: Any, layer: str = OUTSIDE_LAYERS) -> Any:
        if tensor not in self._made:  # weights may be tied
            made = self._like(tensor, None)
            if isinstance(tensor, torch.nn.Parameter):
                made = torch.nn.Parameter(made, tensor.requires_grad)
            self._made[tensor], self.layers[made] = made, layer
            self._recorder.keep(made, layer, Kind.PARAMETERS)
        return self._made[tensor]

    def for_batch(self, leaf: Any, rows: int | None) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return repeat_rows(leaf, rows)
        made = self._like(leaf, rows).requires_grad_(leaf.requires_grad)
        self._recorder.keep(made, BATCH, Kind.ACTIVATIONS)
        return made

    def _like(self, tensor: Any, rows: int | None) -> Any:
        if not self._is_fake:
            tensor = tensor.detach()
            return tensor.clone() if rows is None else tensor[torch.arange(rows) % len(tensor)]
        with torch.utils._python_dispatch._disable_current_modes():
            device = "cpu" if tensor.is_meta else tensor.device
            is_last = tensor.ndim == 4 and not tensor.is_contiguous() and tensor.stride(1) == 1
        return torch.empty(
            tensor.shape if rows is None else (rows, *tensor.shape[1:]),
            dtype=tensor.dtype,
            device=device,
            memory_format=torch.channels_last if is_last else torch.contiguous_format,
        )


def _copy_optimizer(optimizer: Any, stand_ins: _StandIns) -> Any:
    """The same settings on the stand-ins, with no state and no hooks."""
    clone = object.__new__(type(optimizer))
    for name, value in vars(optimizer).items():
        if isinstance(value, torch.optim.Optimizer):  # a wrapper's
            value = _copy_optimizer(value, stand_ins)
        elif isinstance(value, (dict, list)):
            value = type(value)() if name.endswith("_hooks") else value.copy()
        if name != "step":  # a scheduler puts one there that steps the original
            vars(clone)[name] = value
    if "param_groups" in vars(clone):
        clone.state = defaultdict(dict)
        clone.param_groups = [
            group | {"params": [stand_ins.for_model(parameter) for parameter in group["params"]]}
            for group in optimizer.param_groups
        ]
        for group in clone.param_groups:
            # On a GPU torch updates all tensors at once, but it does not choose that for fake ones.
            if group.get("foreach", False) is None and not group.get("fused") and group["params"][0].is_cuda:
                group["foreach"] = True
    return clone


@contextlib.contextmanager
def _quiet(logger: logging.Logger) -> Iterator[None]:
    """Fake mode logs a traceback for each error that it raises."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
