"""`hr.device.plan`: what a step will need, and what would make it fit."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from headrace.core.errors import whole_number
from headrace.core.sizes import format_size, parse_size
from headrace.device.backend import (
    LossFunction,
    Workload,
    backend_for,
    check_loss_fn,
    is_program,
    precision_name,
)
from headrace.device.batches import Samples
from headrace.device.layouts import Layouts
from headrace.device.predict import plot
from headrace.device.predict.predictor import Predictor, largest_fitting
from headrace.device.predict.remedies import remedies
from headrace.device.predict.report import Report
from headrace.device.predict.timeline import Kind, Timeline

MARGIN = 0.1
NOT_MODELLED = (
    "Not modelled: kernel workspace, the allocator's fragmentation, and the runtime's own share, "
    "such as the CUDA context. The margin is for these."
)


def plan(
    model: Any,
    loss_fn: LossFunction | None = None,
    batch: Any = None,
    *,
    optimizer: Any = None,
    precision: Any = None,
    training: bool = True,
    evaluation: Any = None,
    lists: str | None = None,
) -> Plan:
    """Predict a step's memory without allocating it. The model and the optimiser stay as they are.

    `model` is a Paddle layer or a torch module, `loss_fn`, `precision` and `lists` are as for `Step`,
    and `batch` is an example of any size. `training=False` plans an evaluation step.
    `evaluation` adds one to a training step: `True` for batches like those of training, or a batch
    that keeps its own size.

    A static Paddle `Program` needs no `loss_fn`. Its `batch` is a batch size or a feed, and its
    `evaluation` is `True` or the test program.
    """
    backend_for(model)
    precision = precision_name(precision)
    evaluation = None if evaluation is False else evaluation
    if evaluation is not None and not training:
        raise ValueError("evaluation= adds to a training step: leave it out, or leave training=False out")
    if is_program(model):
        if loss_fn is not None or optimizer is not None:
            raise TypeError(
                "a static Program has its loss and optimiser inside it: call optimizer.minimize, "
                "then plan(program, batch=SIZE)"
            )
        return _plan_program(Workload(model, precision=precision, training=training), batch, evaluation)
    check_loss_fn(loss_fn)
    if batch is None:
        raise TypeError("plan needs an example batch, such as loader.peek()")
    layouts = Layouts(lists)
    samples = _samples(batch, layouts)
    main = Predictor(Workload(model, loss_fn, samples, optimizer, precision, training), samples.count)
    if evaluation is None:
        return Plan(main, samples.count)
    tested = samples if evaluation is True else _samples(evaluation, layouts)
    second = Predictor(Workload(model, loss_fn, tested, None, precision, training=False), tested.count)
    return Plan(main, samples.count, second, None if evaluation is True else tested.count)


def _samples(batch: Any, layouts: Layouts) -> Samples:
    samples = Samples(batch, layouts)
    if samples.doubt:
        raise ValueError(samples.doubt)
    return samples


def _plan_program(workload: Workload, batch: Any, evaluation: Any) -> Plan:
    program = workload.model
    if evaluation not in (None, True) and not is_program(evaluation):
        raise TypeError(f"evaluation must be True or the test Program, not {type(evaluation).__name__}")
    backend: Any = backend_for(program)
    feed = {name: _shape(value) for name, value in batch.items()} if isinstance(batch, Mapping) else {}
    workload = replace(
        workload, feed=feed, precision=workload.precision or backend.declared_precision(program)
    )
    is_size = not (batch is None or isinstance(batch, Mapping))
    size = whole_number("batch", batch, 1) if is_size else backend.batch_size_of(program, feed)
    main = Predictor(workload, size)
    if evaluation is None:
        return Plan(main, size)
    tested = program if evaluation is True else evaluation
    return Plan(main, size, main.varied(size, model=tested, training=False))


def _shape(fed: Any) -> list[int]:
    shape = fed.shape if hasattr(fed, "shape") else np.shape(fed)
    return list(shape() if callable(shape) else shape)  # a feeder's tensors have a method


class Plan:
    """A step's memory at any batch size. `batch_size` is the example's, and every method's default."""

    def __init__(
        self,
        main: Predictor,
        batch_size: int,
        evaluation: Predictor | None = None,
        evaluation_size: int | None = None,
    ) -> None:
        self.batch_size = batch_size
        self._main, self._evaluation, self._evaluation_size = main, evaluation, evaluation_size

    @property
    def method(self) -> str:
        """Either "traced", or "measured" where small batches had to be run."""
        return "measured" if self._measured else "traced"

    @property
    def _measured(self) -> Predictor | None:
        return next((part for part in (self._main, self._evaluation) if part and part.why_measured), None)

    def peak(self, batch_size: int | None = None) -> int:
        """The most bytes that tensors hold at once."""
        return self._timeline(self._size(batch_size)).peak

    def parts(self, batch_size: int | None = None) -> dict[str, int]:
        """The peak, by what it is for."""
        timeline = self._timeline(self._size(batch_size))
        return {kind.name.lower(): int(timeline.levels[timeline.peak_index, kind]) for kind in Kind}

    def layers(self, batch_size: int | None = None) -> dict[str, int]:
        """Each layer's parameters, gradients, optimiser state and activations, the largest first."""
        return dict(Counter(self._timeline(self._size(batch_size)).layers).most_common())

    def max_batch(self, memory: int | str, margin: float = MARGIN) -> int:
        """The largest batch size that leaves the share `margin` of `memory` free, or 0 if none does."""
        return largest_fitting(self._timeline, _room(memory, margin), self.batch_size)

    def report(
        self, memory: int | str | None = None, batch_size: int | None = None, margin: float = MARGIN
    ) -> Report:
        """All the figures, to print. With `memory`, whether the step fits and what would make it fit."""
        size = self._size(batch_size)
        room = None if memory is None else _room(memory, margin)
        timeline = self._timeline(size)
        phases = dict.fromkeys(moment.phase for moment in timeline.moments)
        return Report(
            batch_size=size,
            method=self.method,
            peak=timeline.peak,
            peak_phase=timeline.moments[timeline.peak_index].phase,
            phases={phase: timeline.peak_in(phase) for phase in phases},
            parts=self.parts(size),
            layers=dict(list(self.layers(size).items())[:8]),
            memory=None if memory is None else parse_size(memory),
            margin=margin,
            fits=None if room is None else timeline.peak <= room,
            max_batch=None if room is None else largest_fitting(self._timeline, room, size),
            remedies=[]
            if room is None
            else remedies(self._main, size, room, self._evaluation, self._evaluation_size),
            notes=[*self._notes(), *timeline.notes, NOT_MODELLED],
        )

    def plot(
        self, path: str | os.PathLike[str], memory: int | str | None = None, batch_size: int | None = None
    ) -> None:
        """Draw memory over the step. The path's ending picks the format. Needs matplotlib."""
        size = self._size(batch_size)
        plot.draw(self._timeline(size), size, None if memory is None else parse_size(memory), path)

    def __str__(self) -> str:
        return str(self.report())

    def __repr__(self) -> str:
        return f"<Plan: {format_size(self.peak())} at batch size {self.batch_size}, {self.method}>"

    def _size(self, batch_size: int | None) -> int:
        return self.batch_size if batch_size is None else whole_number("batch_size", batch_size, 1)

    def _timeline(self, size: int) -> Timeline:
        return self._with_evaluation(self._main.timeline(size), size)

    def _with_evaluation(self, training: Timeline, size: int) -> Timeline:
        if self._evaluation is None:
            return training
        return training.then(self._evaluation.timeline(self._evaluation_size or size).within(training))

    def _notes(self) -> Iterator[str]:
        if part := self._measured:
            sizes = " and ".join(map(str, sorted(part.measured)))
            yield (
                f"The step could not be traced ({part.why_measured}). Batches of {sizes} were measured "
                "instead, and other sizes follow a straight line through them."
            )
        workload = self._main.workload
        if workload.training and workload.optimizer is None and not is_program(workload.model):
            yield "No optimizer was given, so its state and the update are left out."
        if workload.precision and is_program(workload.model):
            yield f"The figures are for mixed precision in {workload.precision}, as it would run on a GPU."


def _room(memory: int | str, margin: float) -> int:
    if not 0 <= margin < 1:
        raise ValueError(f"margin is the share of memory to leave free, from 0 up to 1, not {margin!r}")
    return int(parse_size(memory) * (1 - margin))
