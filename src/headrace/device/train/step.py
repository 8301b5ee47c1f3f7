"""`hr.device.Step`: a training step that splits its batch when memory runs out."""

from __future__ import annotations

import contextlib
import gc
import math
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from headrace.core.errors import add_note, log, whole_number
from headrace.device import backend
from headrace.device.backend import LossFunction, TooFewValues
from headrace.device.batches import Samples, join, leaves_of
from headrace.device.explaining.explanation import OutOfMemory, explain
from headrace.device.explaining.messages import HALF_APPLIED, UNCHANGED, causes, is_out_of_memory
from headrace.device.train.agreement import Agreement
from headrace.device.train.exchange import Exchange
from headrace.device.train.ranks import Ranks
from headrace.device.train.sizing import Sizing, pieces

_NO_ROOM_TO_EXCHANGE = (
    "Memory ran out while making room to exchange the gradients. Smaller batches cannot help: it needs "
    "fewer trained parameters."
)


@dataclass
class _Attempt:
    """One pass over a batch, which knows how far it has come."""

    batch: Any
    samples: Samples | None  # None if the batch cannot be split
    size: int
    start: int = 0
    is_weighted: bool = False  # whether loss_fn has returned weights

    @property
    def lengths(self) -> list[int]:
        return [stop - start for start, stop in pieces(self.samples.count if self.samples else 1, self.size)]

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        """Each micro-batch, and its share of the samples."""
        if self.samples is None:
            yield self.batch, 1.0
            return
        for start, stop in pieces(self.samples.count, self.size):
            self.start = start
            yield self.samples.take(start, stop), (stop - start) / self.samples.count


class Step:
    """Forward, backward and update for a Paddle layer or a torch module: `loss = step(batch)`.

    `loss_fn(model, batch)` returns the mean loss over the samples, or `(mean, weight)` if the mean is over
    something else, such as tokens. `scaler` is the framework's `GradScaler`. `clip` is the largest norm of
    all gradients together, or a function to call when they are complete and unscaled. `precision` runs
    `loss_fn` under autocast. `micro_batch` is the most samples ever to run at once.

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
        precision: str | None = None,
        micro_batch: int | None = None,
    ) -> None:
        if backend.is_program(model):
            raise TypeError("Step runs eager models. For a static Program, hr.device.plan says what fits.")
        self._runtime = backend.backend_for(model).Runtime(model, optimizer, scaler)
        backend.check_loss_fn(loss_fn)
        backend.check_precision(precision)
        if not (clip is None or callable(clip) or (isinstance(clip, Real) and float(clip) > 0)):
            raise ValueError(f"clip must be a positive norm, or a function of no arguments, not {clip!r}")
        ceiling = None if micro_batch is None else whole_number("micro_batch", micro_batch, 1)
        self._model, self._loss_fn, self._clip, self._precision = model, loss_fn, clip, precision
        self._can_train, self._is_half_applied = optimizer is not None, False
        self._ranks, self._has_scaler = self._runtime.ranks(), scaler is not None
        if self._ranks and self._can_train:
            self._ranks.check(self._runtime.trained())
        self._training, self._evaluation = Sizing(ceiling), Sizing(ceiling)
        self._must_split = ceiling is not None
        self._why_unsplittable: dict[Sizing, str] = {}
        self.micro_batch: int | None = None
        """The most samples that the last call ran at once."""
        self.retries = 0
        """How many attempts have run out of memory."""

    def __call__(self, batch: Any) -> Any:
        """Train on the batch, and return its loss as a tensor without a graph."""
        if not self._can_train:
            raise TypeError("this Step has no optimizer, so it can only evaluate")
        if self._is_half_applied:
            raise RuntimeError(f"an earlier update failed. {HALF_APPLIED}")
        if self._ranks:
            return self._train_with(self._ranks, batch)
        undo = self._begin()
        loss, weight = self._until_it_fits(batch, self._accumulate, self._training, undo)
        if weight:
            self._finish_gradients(undo)
            self._update(undo)
        self._runtime.clear_gradients()
        return loss

    def _begin(self) -> Callable[[], None]:
        """A function that puts back what the step changes before its update."""
        self._runtime.clear_gradients()
        restore = backend.snapshot(self._runtime)

        def undo() -> None:
            self._runtime.clear_gradients()
            restore()

        return undo

    def _train_with(self, ranks: Ranks, batch: Any) -> Any:
        """Each rank retries alone. Whatever else may fail on one rank is followed by an agreement."""
        exchange = Exchange(ranks, clips=bool(self._clip) or self._has_scaler)
        undo = self._runtime.clear_gradients

        def accumulate() -> None:
            nonlocal undo
            try:
                ranks.start()
                undo = self._begin()
                ranks.check(self._runtime.trained())
                with ranks.alone():
                    loss, weight = self._until_it_fits(batch, self._accumulate_part, self._training, undo)
                exchange.pack(loss, weight)
            except Exception as error:
                if isinstance(error, OutOfMemory) or not is_out_of_memory(error):
                    raise
                _undo_after(error, self._runtime, undo)
                raise OutOfMemory(f"{_NO_ROOM_TO_EXCHANGE} {UNCHANGED}", explain(error)) from error

        def together(work: Callable[[], None], writes: bool = False) -> Agreement:
            try:
                work()
            except Exception as error:
                writes = writes and (error.half_applied if isinstance(error, OutOfMemory) else True)
                agreement = Agreement(ranks, error, writes, exchange.offer)
            else:
                agreement = Agreement(ranks, None, writes, exchange.offer)
            if not agreement.has_failed:
                return agreement
            self._is_half_applied, failure = agreement.is_half_applied, agreement.error()
            exchange.release()
            _undo_after(failure, self._runtime, undo, keep_frames=True)
            raise failure

        offers = together(accumulate).offers
        if exchange.run(offers):
            if any(offer.clips for offer in offers):
                together(lambda: self._finish_gradients(undo))
            together(lambda: self._update(undo), writes=True)
        self._runtime.clear_gradients()
        return exchange.loss

    def evaluate(self, batch: Any, fn: LossFunction | None = None) -> Any:
        """The batch's loss, in evaluation mode and without gradients.

        With `fn`, what `fn(model, batch)` returns instead: tensors with a row for each sample, or lists
        with an item for each, alone or in tuples and dicts. It never waits for other ranks.
        """

        def run(attempt: _Attempt) -> Any:
            if fn is None:
                return _mean([self._loss(attempt, part, share) for part, share in attempt])
            with self._runtime.autocast(self._precision):
                results = [fn(self._model, part) for part, _ in attempt]
            return join(results, attempt.lengths, self._runtime.concatenate)

        alone = self._ranks.alone() if self._ranks else contextlib.nullcontext()
        with alone, backend.evaluating(self._model, self._runtime):
            return self._until_it_fits(batch, run, self._evaluation, backend.snapshot(self._runtime))

    def _loss(self, attempt: _Attempt, part: Any, share: float) -> tuple[Any, float]:
        with self._runtime.autocast(self._precision):
            mean, weight = backend.loss_and_weight(self._loss_fn(self._model, part))
        attempt.is_weighted |= weight is not None
        # Paddle's `float` refuses a tensor of shape (1,).
        weight = share if weight is None else float(weight.item() if hasattr(weight, "item") else weight)
        if not 0 <= weight < math.inf:
            raise ValueError(f"loss_fn returned the weight {weight}, but it must be finite and not negative")
        return mean, weight

    def _accumulate(self, attempt: _Attempt) -> tuple[Any, float]:
        """The total weight is known only at the end, so gradients are scaled by a guess, then put right.

        The guess never falls behind the weight so far. Gradients larger than the unsplit batch's would
        overflow in float16, and the scaler would skip the update.
        """
        losses, guess, total, done = [], 0.0, 0.0, 0.0
        for part, share in attempt:
            mean, weight = self._loss(attempt, part, share)
            total, done = total + weight, done + share
            if total > guess and not math.isclose(total, guess):
                if guess:
                    self._runtime.scale_gradients(guess * done / total)
                guess = total / done
            if weight:  # a mean over nothing is not a number
                self._runtime.backward(mean, weight / guess)
            losses.append((mean.detach(), weight))
            del mean
        if not math.isclose(total, guess):
            self._runtime.scale_gradients(guess / total)
        return _mean(losses), total

    def _accumulate_part(self, attempt: _Attempt) -> tuple[Any, float]:
        """For one rank's part of a batch, whose weight must compare with the other parts'."""
        loss, weight = self._accumulate(attempt)
        if not weight:
            self._runtime.skip_backward(loss)
        if attempt.is_weighted:
            return loss, weight
        if attempt.samples is None:
            raise ValueError(
                "Step weighs each rank by its samples, and cannot count them: "
                f"{self._why_unsplittable[self._training]}. Or make loss_fn return (mean, weight)."
            )
        return loss, attempt.samples.count

    def _until_it_fits(
        self, batch: Any, run: Callable[[_Attempt], Any], sizing: Sizing, undo: Callable[[], None]
    ) -> Any:
        samples = self._find_samples(batch, sizing)
        count = samples.count if samples else 1
        versions = self._versions(batch)
        size = first_try = sizing.first_try(count)
        while True:
            attempt = _Attempt(batch, samples, size)
            largest = attempt.lengths[0]
            try:
                with self._runtime.watching_batch_norm() if size < count else contextlib.nullcontext():
                    result = run(attempt)
                break
            except Exception as error:
                if not is_out_of_memory(error):
                    _undo_after(error, self._runtime, undo, keep_frames=True)
                    if size < count:
                        _blame_the_split(error, count, largest, ran_out=size < first_try)
                    raise
                _undo_after(error, self._runtime, undo)
                self.retries += 1
                if reason := self._why_no_retry(attempt, sizing, self._versions(batch) != versions):
                    raise OutOfMemory(f"{reason} {UNCHANGED}", explain(error)) from error
            size = -(-largest // 2)
        if size < first_try and not sizing.is_probe(first_try):
            log.warning("headrace: out of memory; ran a batch of %d in micro-batches of %d", count, largest)
        sizing.record(first_try, size)
        self.micro_batch = largest if samples else None
        return result

    def _find_samples(self, batch: Any, sizing: Sizing) -> Samples | None:
        """One odd batch settles it: in a later one, a field's length may match the samples' by chance."""
        if sizing not in self._why_unsplittable:
            try:
                return Samples(batch)
            except ValueError as error:
                if self._must_split:
                    raise ValueError(f"cannot split the batch: {error}") from None
                self._why_unsplittable[sizing] = str(error)
                log.warning("headrace: Step cannot split these batches if memory runs out: %s", error)
        return None

    def _versions(self, batch: Any) -> list[int]:
        return [
            _fingerprint(leaf) if isinstance(leaf, np.ndarray) else self._runtime.version(leaf)
            for leaf in leaves_of(batch)
        ]

    def _why_no_retry(self, attempt: _Attempt, sizing: Sizing, batch_changed: bool) -> str | None:
        if attempt.samples is None:
            return f"Memory ran out, and the batch cannot be split: {self._why_unsplittable[sizing]}."
        if attempt.size == 1:
            return (
                f"A single sample does not fit: sample {attempt.start} of the {attempt.samples.count}. "
                "It needs smaller inputs, mixed precision or recomputation."
            )
        if batch_changed:
            return "Memory ran out after loss_fn had changed the batch in place, so it cannot be retried."
        return None

    def _finish_gradients(self, undo: Callable[[], None]) -> None:
        try:
            self._runtime.unscale()
            if callable(self._clip):
                self._clip()
            elif self._clip:
                self._runtime.clip(self._clip)
        except Exception as error:
            self._update_failed(error, undo, None)
            raise

    def _update(self, undo: Callable[[], None]) -> None:
        undo_update = None
        try:
            undo_update = self._runtime.before_update()
            self._runtime.update()
        except Exception as error:
            self._update_failed(error, undo, undo_update)
            raise

    def _update_failed(
        self, error: Exception, undo: Callable[[], None], undo_update: Callable[[BaseException], bool] | None
    ) -> None:
        if not is_out_of_memory(error):
            if undo_update is None:
                _undo_after(error, self._runtime, undo, keep_frames=True)
            return
        self._is_half_applied = undo_update is not None and not undo_update(error)
        _undo_after(error, self._runtime, undo)
        outcome = HALF_APPLIED if self._is_half_applied else UNCHANGED
        raise OutOfMemory(
            "The update ran out of memory. Smaller batches cannot help: it needs an optimiser with less "
            f"state, or fewer trained parameters. {outcome}",
            explain(error),
            self._is_half_applied,
        ) from error


def _fingerprint(array: np.ndarray[Any, Any]) -> int:
    """NumPy counts no writes, and reading it all would slow every step. This sees whole-array arithmetic."""
    return hash(array.flat[:: array.size // 1024 | 1].tobytes())


def _undo_after(
    error: BaseException, runtime: backend.Runtime, undo: Callable[[], None], keep_frames: bool = False
) -> None:
    """A traceback keeps the attempt's tensors alive. For a user's own error, a debugger will want them."""
    if not keep_frames:
        for cause in causes(error, incidental=True):
            traceback.clear_frames(cause.__traceback__)
        gc.collect()
    runtime.abandon_step()
    undo()


def _blame_the_split(error: Exception, count: int, size: int, ran_out: bool) -> None:
    split = f"the batch of {count} was split into micro-batches of at most {size}"
    split += ", since larger ones ran out of memory" if ran_out else ""
    if isinstance(error, TooFewValues):
        raise ValueError(
            f"batch norm cannot train on so fine a split: {split}, and {error}. Freeze that layer, use group "
            "norm, or make room for two samples a micro-batch."
        ) from error
    add_note(error, split)


def _mean(losses: Iterable[tuple[Any, float]]) -> Any:
    losses = list(losses)
    counted = [(mean, weight) for mean, weight in losses if weight] or losses[:1]
    if len(counted) == 1:
        return counted[0][0]
    total = sum(weight for _, weight in counted)
    return sum(mean * (weight / total) for mean, weight in counted)
