"""A small Paddle step really run, with the allocator's counters read between its layers."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import paddle

from headrace.device import backend
from headrace.device.backend import Workload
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
    Kind,
    Timeline,
)
from headrace.paddle.device.allocator import counter
from headrace.paddle.device.lasting import add_lasting, size_of
from headrace.paddle.device.runtime import Runtime, running_eagerly


def measure(workload: Workload, size: int) -> Timeline:
    runtime, ledger = Runtime(workload.model, workload.optimizer), Ledger()
    precision = None if paddle.get_device() == "cpu" else workload.precision
    if precision != workload.precision:
        ledger.notes.append(backend.NO_AUTOCAST)

    def convert(leaf: Any, rows: int | None) -> Any:
        if not isinstance(leaf, paddle.Tensor):
            return repeat_rows(leaf, rows)
        return (
            leaf.detach().clone() if rows is None else leaf.detach()[[row % len(leaf) for row in range(rows)]]
        )

    def run(batch: Any, meter: _Meter | None) -> None:
        with runtime.autocast(precision):
            loss = read_loss(workload.loss_fn(workload.model, batch)).mean
        if meter:
            meter.read(OUTSIDE_LAYERS)
        if workload.training:
            if meter:
                meter.phase = BACKWARD
            loss.backward()

    with contextlib.ExitStack() as stack:
        stack.callback(backend.snapshot(runtime))
        stack.enter_context(backend.attributes_restored(runtime))
        stack.enter_context(running_eagerly())
        stack.enter_context(runtime.planning(workload.training))
        if workload.training:
            _set_gradients_aside(stack, runtime.parameters())
            run(workload.samples.resized(size, convert), None)  # from here on, the gradients are there
        batch = workload.samples.resized(size, convert)
        ledger.keep(
            sum(size_of(t) for t in leaves_of(batch) if isinstance(t, paddle.Tensor)), BATCH, Kind.ACTIVATIONS
        )
        meter = _Meter(ledger, FORWARD if workload.training else EVALUATION)
        for name, layer in runtime.layers().items():
            meter.follow(name or OUTSIDE_LAYERS, layer)
        run(batch, meter)
        meter.read(OUTSIDE_LAYERS)
        meter.close()
    add_lasting(ledger, workload)
    return ledger.timeline()


def _set_gradients_aside(stack: contextlib.ExitStack, parameters: list[Any]) -> None:
    def put_back(parameter: Any, gradient: Any) -> None:
        parameter.clear_gradient(False)
        if gradient is not None:
            parameter.grad = gradient

    for parameter in parameters:
        stack.callback(put_back, parameter, None if parameter.grad is None else parameter.grad.clone())


class _Meter:
    """Turns the counters' movements into blocks, taking the newest memory to be the first that is freed."""

    def __init__(self, ledger: Ledger, phase: str) -> None:
        place = paddle.get_device()
        self.phase, self._ledger = phase, ledger
        self._gpu = None if place == "cpu" else int(place.partition(":")[2] or 0)
        self._level = counter("current", self._gpu)
        self._open: list[Any] = []
        counter("reset_peak", self._gpu)

    def follow(self, name: str, layer: Any) -> None:
        """The caller removes the hooks."""

        def after(_: Any, inputs: Any, outputs: Any) -> None:
            self.read(name)
            for output in leaves_of(outputs):
                if isinstance(output, paddle.Tensor) and not output.stop_gradient and not output.is_leaf:
                    output.register_hook(lambda _: self.read(name))

        layer.register_forward_post_hook(after)

    def read(self, layer: str) -> None:
        ledger, level, peak = self._ledger, counter("current", self._gpu), counter("peak", self._gpu)
        ledger.advance(self.phase, layer)
        ledger.allocate(max(0, peak - max(level, self._level))).died = ledger.now
        if level > self._level:
            self._open.append(ledger.allocate(level - self._level))
        freed = self._level - level
        while freed > 0 and self._open:
            block = self._open.pop()
            if block.size > freed:  # the rest of it lives on
                self._open.append(dataclasses.replace(block, size=block.size - freed))
                ledger.blocks.append(self._open[-1])
                block.size = freed
            block.died, freed = ledger.now, freed - block.size
        self._level = level
        counter("reset_peak", self._gpu)

    def close(self) -> None:
        for block in self._open:
            block.died = self._ledger.now
