"""Which key point takes each one's place in a mirror image, by their names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]")
_PAIRS = (("left", "right"), ("l", "r"), ("lt", "rt"), ("lft", "rgt"), ("左", "右"))
_OTHER = {**dict(_PAIRS), **{right: left for left, right in _PAIRS}}


def flip_order_of(names: Sequence[str]) -> tuple[int, ...] | None:
    """None unless some names have a side, and each of those has its partner."""
    spelt = [[word.lower() for word in _WORDS.findall(name)] for name in names]
    places = {"".join(words): place for place, words in enumerate(spelt)}
    order = []
    for place, words in enumerate(spelt):
        partner = next((places[name] for name in _mirrored(words) if places.get(name, place) != place), place)
        if partner == place and any(word in _OTHER or word.startswith(("left", "right")) for word in words):
            return None
        order.append(partner)
    is_mutual = len(places) == len(names) and all(order[other] == place for place, other in enumerate(order))
    return tuple(order) if is_mutual and order != sorted(order) else None


def _mirrored(words: list[str]) -> Iterator[str]:
    """What the partner may be called: for left_eye, L_Eye or eyeL, then for lefteye, leye and eyel."""
    whole = "".join(words)
    yield "".join(_OTHER.get(word, word) for word in words)
    yield re.sub("left|right", lambda side: _OTHER[side[0]], whole)
    yield re.sub("^[lr]", lambda side: _OTHER[side[0]], whole)
    yield re.sub("[lr]$", lambda side: _OTHER[side[0]], whole)
