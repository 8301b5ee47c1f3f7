"""`hr.device.Step`: a training step that splits its batch when memory runs out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from headrace.core.errors import whole_number
from headrace.device import backend
from headrace.device.backend import LossFunction
from headrace.device.explaining.explanation import OutOfMemory, explain
from headrace.device.explaining.messages import HALF_APPLIED, UNCHANGED, is_out_of_memory
from headrace.device.train.accumulation import Accumulated
from headrace.device.train.agreement import Agreement
from headrace.device.train.exchange import Exchange
from headrace.device.train.passes import Passes
from headrace.device.train.ranks import Ranks
from headrace.device.train.retrying import Attempt, Retrier, undo_after
from headrace.device.train.updating import Updater

_NO_ROOM = (
    "Memory ran out while making room to exchange or add up the gradients. Smaller batches cannot help: it "
    "needs fewer trained parameters."
)
_Undo = Callable[[], None]


class _Gradients(NamedTuple):
    """What a call has found before its update. It has no loss if it has no batch."""

    accumulated: Accumulated
    loss: Any = None
    weight: float = 0.0


class Step:
    """Forward, backward and update for a Paddle layer or a torch module: `loss = step(batch)`.

    `loss_fn(model, batch)` returns the mean loss over the samples, or a mapping with "loss", any outputs,
    and a "weight" if the mean is over something else, such as tokens. `scaler` is the framework's
    `GradScaler`. `clip` is the largest norm of all gradients together, or a function to call when they are
    complete and unscaled. `precision`, a dtype or its name, runs `loss_fn` under autocast. `micro_batch` is
    the most samples ever to run at once. `accumulate` batches make one update. `lists` says whether a
    batch's lists and tuples hold "samples" or "fields", where their shapes allow both.

    If the model is a `DistributedDataParallel` or a `paddle.DataParallel`, every rank must call the step.
    The gradient and the loss are then those of all the ranks' batches together.
    """

    def __init__(
        self,
        model: Any,
        loss_fn: LossFunction,
        optimizer: Any = None,
        *,
        scaler: Any = None,
        clip: float | Callable[[], object] | None = None,
        precision: Any = None,
        micro_batch: int | None = None,
        accumulate: int = 1,
        lists: str | None = None,
    ) -> None:
        if backend.is_program(model):
            raise TypeError("Step runs eager models. For a static Program, hr.device.plan says what fits.")
        self._model = model
        self._runtime = runtime = backend.backend_for(model).Runtime(model, optimizer, scaler)
        backend.check_loss_fn(loss_fn)
        self._passes = Passes(runtime, model, loss_fn, backend.precision_name(precision))
        self._updater, self._can_train = Updater(runtime, clip), optimizer is not None
        self._clips = bool(clip) or scaler is not None
        ceiling = None if micro_batch is None else whole_number("micro_batch", micro_batch, 1)
        self._training, self._evaluation = Retrier(runtime, ceiling, lists), Retrier(runtime, ceiling, lists)
        self._batches_an_update, self._accumulated = whole_number("accumulate", accumulate, 1), Accumulated()
        self._ranks = runtime.ranks()
        if self._ranks and self._can_train:
            self._ranks.check(runtime.trained())
        self.micro_batch: int | None = None
        """The most samples that the last call ran at once."""
        self.outputs: Mapping[Any, Any] = {}
        """What else `loss_fn` returned in the last call, for the whole batch and without graphs."""
        self.updated = False
        """Whether the last training call stepped the optimiser."""

    @property
    def retries(self) -> int:
        """How many attempts have run out of memory."""
        return self._training.retries + self._evaluation.retries

    @property
    def grad_norm(self) -> Any:
        """The norm of the last update's gradient, unscaled and before clipping. None before the first."""
        return self._updater.norm

    def __call__(self, batch: Any) -> Any:
        """Train on the batch, and return its loss as a tensor without a graph."""
        is_due = self._accumulated.batches + 1 == self._batches_an_update
        self.outputs = {}

        def find(undo: _Undo) -> _Gradients:
            found = self._training.run(batch, partial(self._add_batch, is_due), undo)
            self.micro_batch = self._training.micro_batch
            return found

        return self._train(find, is_due)

    def flush(self) -> None:
        """Update now with the batches that have accumulated, if there are any."""

        def find(_: _Undo) -> _Gradients:
            return _Gradients(Accumulated(weight=self._accumulated.mix_into(self._runtime, 0.0)))

        self.updated = False
        if self._accumulated.batches:
            self._train(find, is_due=True)

    def evaluate(self, batch: Any, fn: LossFunction | None = None) -> Any:
        """The batch's loss, in evaluation mode and without gradients.

        With `fn`, what `fn(model, batch)` returns instead: tensors with a row for each sample, or lists
        with an item for each, alone or in tuples and dicts. It never waits for other ranks.
        """

        def run(attempt: Attempt) -> Any:
            if fn is not None:
                return self._passes.apply(fn, attempt)
            loss, _, _, self.outputs = self._passes.evaluate(attempt)
            return loss

        self.outputs = {}
        alone = self._ranks.alone() if self._ranks else contextlib.nullcontext()
        with alone, backend.evaluating(self._model, self._runtime):
            result = self._evaluation.run(batch, run, backend.snapshot(self._runtime))
        self.micro_batch = self._evaluation.micro_batch
        return result

    def _add_batch(self, is_due: bool, attempt: Attempt) -> _Gradients:
        """It leaves the earlier batches' gradients as they are, so that it can be tried again or skipped."""
        loss, weight, is_weighted, outputs = self._passes.train(attempt)
        if not weight:
            self._runtime.skip_backward(loss)
        if not is_weighted and (self._ranks or self._batches_an_update > 1):
            if attempt.samples is None:
                raise ValueError(
                    "Step weighs ranks and accumulated batches by their samples, and cannot count them: "
                    f'{attempt.why_whole}. Or make loss_fn return {{"loss": loss, "weight": samples}}.'
                )
            weight = attempt.samples.count
        total = self._accumulated.mix_into(self._runtime, weight)
        kept = [] if is_due else self._runtime.gradients()
        self.outputs = outputs
        return _Gradients(Accumulated(self._accumulated.batches + 1, total, kept), loss, weight)

    def _train(self, find: Callable[[_Undo], _Gradients], is_due: bool) -> Any:
        if not self._can_train:
            raise TypeError("this Step has no optimizer, so it can only evaluate")
        if self._updater.is_half_applied:
            raise RuntimeError(f"an earlier update failed. {HALF_APPLIED}")
        self.updated = False
        if self._ranks:
            loss = self._train_with(self._ranks, find, is_due)
        else:
            undo = self._begin()
            accumulated, loss, _ = find(undo)
            self._accumulated = Accumulated() if is_due else accumulated
            if is_due and accumulated.weight:
                self._updater.finish_gradients(undo)
                self._updater.update(undo)
                self.updated = True
        self._runtime.clear_gradients()
        return loss

    def _begin(self) -> _Undo:
        """A function that puts back what the step changes before its update."""
        self._runtime.clear_gradients()
        restore = backend.snapshot(self._runtime)

        def undo() -> None:
            self._runtime.clear_gradients()
            restore()

        return undo

    def _train_with(self, ranks: Ranks, find: Callable[[_Undo], _Gradients], is_due: bool) -> Any:
        """Each rank retries alone. Whatever else may fail on one rank is followed by an agreement."""
        exchange, accumulated = Exchange(ranks, self._clips), Accumulated()
        undo = self._runtime.clear_gradients

        def prepare() -> None:
            nonlocal undo, accumulated
            try:
                ranks.start()
                undo = self._begin()
                ranks.check(self._runtime.trained())
                with ranks.alone():
                    accumulated, loss, weight = find(undo)
                if loss is not None:
                    exchange.report(loss, weight)
                if is_due:
                    exchange.pack(accumulated.weight)
            except Exception as error:
                if isinstance(error, OutOfMemory) or not is_out_of_memory(error):
                    raise
                undo_after(error, self._runtime, undo)
                raise OutOfMemory(f"{_NO_ROOM} {UNCHANGED}", explain(error)) from error

        def together(*works: Callable[[], None], writes: bool = False) -> Agreement:
            try:
                for work in works:
                    work()
            except Exception as error:
                writes = writes and (error.half_applied if isinstance(error, OutOfMemory) else True)
                agreement = Agreement(ranks, error, writes, exchange.offer)
            else:
                agreement = Agreement(ranks, None, writes, exchange.offer)
            if not agreement.has_failed:
                return agreement
            self._updater.is_half_applied, failure = agreement.is_half_applied, agreement.error()
            exchange.release()
            undo_after(failure, self._runtime, undo, keep_frames=True)
            raise failure

        offers = together(prepare).offers
        self._accumulated = Accumulated() if is_due else accumulated
        if is_due and exchange.run(offers):
            finish, update = (
                partial(self._updater.finish_gradients, undo),
                partial(self._updater.update, undo),
            )
            if any(offer.clips for offer in offers):
                together(finish)
                together(update, writes=True)
            else:  # the norm alone is not worth a collective
                together(finish, update, writes=True)
            self.updated = True
        return exchange.average_loss(offers)
