"""Chooses the hits that are made anew and compared."""

from __future__ import annotations

import random

_FIRST_CHECKS = 4
# A check of one second is followed by about this many hits without one: a hundredth of a cached epoch.
_HITS_A_SECOND = 2_000_000
_LEAST_GAP, _MOST_IN_A_PASS, _FEWEST_IN_A_PASS = 16, 32, 1


class SpotChecks:
    """For the threads of one process. No hit is let by until a check has vouched for its writer.

    A writer is a name for results that were found to agree. Runs may have filled one folder with different
    ones, so each is checked by itself.
    """

    def __init__(self, length: int) -> None:
        self._length = length
        self._chance = random.SystemRandom()  # the places differ from run to run
        self._gap = self._promised = self._usual = 0
        # How many checks each writer still needs.
        self._owed: dict[str, int] = {}

    def start_run(self) -> None:
        self._owed = {}

    def start_pass(self) -> None:
        self._owed = {writer: owed or 1 for writer, owed in list(self._owed.items())}

    def would_be_due(self, writer: str) -> bool:
        """For a hit that is let by unless so, and is otherwise asked about again."""
        if self._owed.get(writer) != 0:
            return True
        self._promised += (is_due := self._ends_gap())
        return is_due

    def is_due(self, writer: str) -> bool:
        if self._promised > 0:
            self._promised -= 1
            return True
        return self._ends_gap() or self._owed.get(writer) != 0

    def _ends_gap(self) -> bool:
        self._gap -= 1
        if has_ended := self._gap < 0:
            self._gap = max(self._usual, _LEAST_GAP)  # until this check has set it, other hits go on
        return has_ended

    def passed(self, writer: str, seconds: float) -> bool:
        """Whether that writer needs no more."""
        owed = self._owed[writer] = max(self._owed.get(writer, _FIRST_CHECKS) - 1, 0)
        usual = min(seconds * _HITS_A_SECOND, self._length / _FEWEST_IN_A_PASS)
        self._usual = int(max(usual, self._length / _MOST_IN_A_PASS, _LEAST_GAP))
        self._gap = self._chance.randrange(2 * self._usual)
        return not owed
