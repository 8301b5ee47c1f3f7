"""Whose turn it is in a mix. Any position can be worked out without those before it."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from headrace.core.keys import derive, hash_each
from headrace.plan.nodes import EpochKey, Node
from headrace.plan.permutation import Indices

# Each round of this many positions has the parts in their proportions, in an order of its own.
_ROUND = 32
_WEIGHT_BITS = 24
_LONGEST = 1 << (62 - _WEIGHT_BITS)
_SALT = 0x3148
_AT_ONCE = 1024


class Turns:
    def __init__(self, weights: Sequence[float], seed: int) -> None:
        self._key = derive(seed, _SALT)
        # Each part's share of the positions that the parts before it leave. Integers round alike everywhere.
        whole = 1 << _WEIGHT_BITS
        shares = (weight / sum(weights[number:]) for number, weight in enumerate(weights[:-1]))
        self._shares = [*(min(max(round(share * whole), 1), whole - 1) for share in shares), whole]
        self.signature = f"{self._shares},{seed}"

    def at(self, positions: Indices) -> tuple[Indices, Indices]:
        """For each position: its part, and how many turns that part has had before."""
        rounds, which = np.unique(positions // _ROUND, return_inverse=True)
        before, parts = self._rounds(rounds)
        own, places = parts[which], positions % _ROUND
        chosen = own[np.arange(len(positions)), places]
        earlier = (own == chosen[:, None]) & (np.arange(_ROUND) < places[:, None])
        return chosen, before[which, chosen] + earlier.sum(axis=1)

    def parts_from(self, position: int) -> Iterator[int]:
        for start in itertools.count(position, _AT_ONCE):
            yield from self.at(np.arange(start, start + _AT_ONCE, dtype=np.int64))[0].tolist()

    def taken(self, position: int) -> list[int]:
        """Each part's turns before that position."""
        (before,), (parts,) = self._rounds(np.array([position // _ROUND], np.int64))
        counts: list[int] = (before + np.bincount(parts[: position % _ROUND], minlength=len(before))).tolist()
        return counts

    def length(self, lengths: Sequence[int]) -> int:
        """The fewest positions in which each part has had that many turns."""

        def is_enough(position: int) -> bool:
            return all(count >= length for count, length in zip(self.taken(position), lengths, strict=True))

        if not is_enough(_LONGEST):
            raise ValueError(
                f"an epoch of this mix would have over {_LONGEST:,} samples, since it lasts until every part "
                "has been seen whole. Raise the smallest weight."
            )
        return bisect.bisect_left(range(_LONGEST), True, key=is_enough)

    def _rounds(self, rounds: Indices) -> tuple[Indices, Indices]:
        """For each: the parts' turns before it, and the part at each of its places."""
        before = self._apportion(rounds * _ROUND)
        ends = np.cumsum(self._apportion((rounds + 1) * _ROUND) - before, axis=1)
        draws = hash_each(rounds[:, None] * _ROUND + np.arange(_ROUND), self._key)
        places = np.argsort(draws, axis=1, kind="stable")
        return before, (places[:, :, None] >= ends[:, None, :]).sum(axis=2)

    def _apportion(self, totals: Indices) -> Indices:
        counts = []
        for share in self._shares:
            counts.append((totals * share + (1 << _WEIGHT_BITS) // 2) >> _WEIGHT_BITS)
            totals = totals - counts[-1]
        return np.stack(counts, axis=1)


class Mix(Node):
    """A part that has ended starts again, in a new order if it is shuffled."""

    def __init__(self, parts: Sequence[Node], turns: Turns) -> None:
        self.parts, self._turns = parts, turns
        self._first_routes = np.cumsum([0, *(len(part.routes) for part in parts)])
        self.length = turns.length([part.length for part in parts])
        self.routes = tuple(route for part in parts for route in part.routes)
        self.stable = all(part.stable for part in parts)

    def resolve(self, positions: Indices, key: EpochKey) -> tuple[Indices, Indices]:
        routes, indices = np.empty_like(positions), np.empty_like(positions)
        owners, turns = self._turns.at(positions)
        for number in set(owners.tolist()):
            part, is_own = self.parts[number], owners == number
            laps, places = np.divmod(turns, part.length)
            for lap in {0} if part.stable else set(laps[is_own].tolist()):
                mine = is_own if part.stable else is_own & (laps == lap)
                own_routes, indices[mine] = part.resolve(
                    places[mine], key.below(number).below(lap).in_lap(lap)
                )
                routes[mine] = own_routes + self._first_routes[number]
        return routes, indices

    def signature(self) -> str:
        return f"mix({','.join(part.signature() for part in self.parts)},{self._turns.signature})"
