"""The forward and backward passes over a batch's micro-batches, weighted to equal the whole batch's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.core.nest import Path
from headrace.device.backend import LossFunction, Runtime
from headrace.device.losses import read_loss
from headrace.device.parts import leaves_of
from headrace.device.train.joining import Joiner, detached, weighted_mean
from headrace.device.train.retrying import Attempt


class Outcome(NamedTuple):
    loss: Any
    weight: float  # 1 for a whole batch, unless `is_weighted`
    is_weighted: bool
    outputs: Mapping[Any, Any]


class Passes:
    def __init__(self, runtime: Runtime, model: Any, loss_fn: LossFunction, precision: str | None) -> None:
        self._runtime, self._model, self._loss_fn, self._precision = runtime, model, loss_fn, precision
        self._unsampled: set[Path] = set()

    def train(self, attempt: Attempt) -> Outcome:
        """The total weight is known only at the end, so gradients are scaled by a guess, then put right.

        The guess never falls behind the weight so far. Gradients larger than the unsplit batch's would
        overflow in float16, and the scaler would skip the update.
        """
        outcomes, guess, total, done = [], 0.0, 0.0, 0.0
        for part, share in attempt:
            outcome = self._forward(part, share)
            total, done = total + outcome.weight, done + share
            if total > guess and not math.isclose(total, guess):
                if guess:
                    self._runtime.scale_gradients(guess * done / total)
                guess = total / done
            if outcome.weight:  # a mean over nothing is not a number
                self._runtime.backward(outcome.loss, outcome.weight / guess)
            outcome = outcome._replace(loss=outcome.loss.detach())
            outcomes.append(outcome)
            attempt.keeps_outputs = any(len(getattr(x, "shape", ())) for x in leaves_of(outcome.outputs))
        if not math.isclose(total, guess):
            self._runtime.scale_gradients(guess / total)
        return self._joined(outcomes, attempt)

    def evaluate(self, attempt: Attempt) -> Outcome:
        return self._joined([self._forward(part, share) for part, share in attempt], attempt)

    def apply(self, fn: LossFunction, attempt: Attempt) -> Any:
        with self._runtime.autocast(self._precision):
            results = [fn(self._model, part) for part, _ in attempt]
        return Joiner(attempt.lengths, self._runtime.concatenate).join(results)

    def _forward(self, part: Any, share: float) -> Outcome:
        given = dict(part) if isinstance(part, Mapping) else None  # loss_fn may pop the labels
        with self._runtime.autocast(self._precision):
            mean, own, outputs = read_loss(self._loss_fn(self._model, part), given)
        # Paddle's `float` refuses a tensor of shape (1,).
        weight = share if own is None else float(own.item() if hasattr(own, "item") else own)
        if not 0 <= weight < math.inf:
            raise ValueError(f"loss_fn returned the weight {weight}, but it must be finite and not negative")
        return Outcome(mean, weight, own is not None, detached(outputs))

    def _joined(self, outcomes: list[Outcome], attempt: Attempt) -> Outcome:
        losses, weights, weighted, outputs = zip(*outcomes, strict=True)
        if len(set(weighted)) > 1:
            raise ValueError('loss_fn returned a "weight" for some micro-batches, but not for all')
        joiner = Joiner(attempt.lengths, self._runtime.concatenate, weights, self._unsampled)
        return Outcome(
            weighted_mean(losses, weights), sum(weights), weighted[0], joiner.join_outputs(outputs)
        )
