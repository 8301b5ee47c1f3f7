"""The ranks tell each other how a part of the step went, so that all go on or all raise."""

from __future__ import annotations

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np

from headrace.core.errors import add_note, printable
from headrace.device.explaining.explanation import Explanation, OutOfMemory
from headrace.device.explaining.messages import HALF_APPLIED, UNCHANGED
from headrace.device.train.exchange import Offer
from headrace.device.train.ranks import Ranks

_WELL, _OUT_OF_MEMORY, _FAILED = range(3)


class _Status(NamedTuple):
    outcome: float
    has_changed: float
    account_length: float


class Agreement:
    """Every rank makes one at the same point, whether or not it has an `error`. It waits for the others.

    `has_changed` is whether this rank may have written to its parameters or its optimiser's state.
    """

    def __init__(self, ranks: Ranks, error: Exception | None, has_changed: bool, offer: Offer) -> None:
        self._ranks, self._error = ranks, error
        self._account = b"" if error is None else _account_of(error)
        outcome = _WELL if error is None else _OUT_OF_MEMORY if isinstance(error, OutOfMemory) else _FAILED
        own = (*_Status(outcome, has_changed, len(self._account)), *offer)
        table = np.zeros((len(ranks.members), len(own)))
        table[ranks.index] = own
        rows, split = ranks.add_up(table).tolist(), len(_Status._fields)
        self._statuses = [_Status(*row[:split]) for row in rows]
        self.offers = [Offer(*row[split:]) for row in rows]
        layouts = [offer.layout for offer in self.offers]
        self._odd_one = next((i for i, layout in enumerate(layouts) if layout != layouts[0]), 0)
        self.has_failed = any(status.outcome for status in self._statuses) or self._odd_one > 0
        self.is_half_applied = self.has_failed and any(status.has_changed for status in self._statuses)

    def error(self) -> Exception:
        """What this rank must raise. It is `OutOfMemory` on all or on none, so that all can skip a batch."""
        outcomes = [status.outcome for status in self._statuses]
        if not (worst := max(outcomes)):
            return ValueError(
                f"Ranks {self._ranks.members[0]} and {self._ranks.members[self._odd_one]} differ in which "
                "parameters they train, in the shapes or types of parameters or buffers, or in when they "
                f"update. {UNCHANGED}"
            )
        culprit, own = outcomes.index(worst), self._error
        account = self._hear_from(culprit)
        state = HALF_APPLIED if self.is_half_applied else UNCHANGED
        if own is not None and outcomes[self._ranks.index] == _FAILED:
            add_note(own, f"This is rank {self._ranks.members[self._ranks.index]}. {state}")
            return own
        explanation = _explanation(account["explanation"])
        if isinstance(own, OutOfMemory) and worst == _OUT_OF_MEMORY:
            culprit, account, explanation = self._ranks.index, json.loads(self._account), own.explanation
        message = f"Rank {self._ranks.members[culprit]} cannot go on. {account['cause']} {state}"
        error = (
            RuntimeError(message)
            if worst == _FAILED
            else OutOfMemory(message, explanation, self.is_half_applied)
        )
        error.__cause__ = None if own is None else own.__cause__
        return error

    def _hear_from(self, index: int) -> Any:
        codes = np.zeros(int(self._statuses[index].account_length), np.uint8)
        if index == self._ranks.index:
            codes[:] = np.frombuffer(self._account, np.uint8)
        return json.loads(self._ranks.add_up(codes).astype(np.uint8).tobytes())


def _account_of(error: Exception) -> bytes:
    explanation = None
    if isinstance(error, OutOfMemory):
        # What became of the model is for all the ranks together to say.
        cause = str(error).partition("\n")[0].removesuffix(UNCHANGED).removesuffix(HALF_APPLIED).rstrip()
        explanation = error.explanation and dataclasses.asdict(error.explanation)
    else:
        cause = f"It raised {type(error).__name__}: {printable(error)[:1000].rstrip('.')}."
    return json.dumps({"cause": cause, "explanation": explanation}).encode()


def _explanation(fields: dict[str, Any] | None) -> Explanation | None:
    # The other processes' ids may be those of another machine.
    return dataclasses.replace(Explanation(**fields), other_processes=None) if fields else None
