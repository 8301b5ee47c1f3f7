"""Which fields of a detection record have one entry for each box."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

ALWAYS_PER_BOX = ("labels",)
_NEVER_PER_BOX = frozenset({"boxes", "image", "original_size", "to_original"})


def has_boxes(sample: Mapping[Any, Any]) -> bool:
    return tuple(getattr(sample.get("boxes"), "shape", ()))[1:] == (4,)


def per_box_fields(samples: Sequence[Mapping[Any, Any]]) -> list[Any]:
    """The arrays and lists that are as long as `boxes` in every sample."""
    return [
        name
        for name in samples[0]
        if name not in _NEVER_PER_BOX
        and all(_length(sample[name]) == len(sample["boxes"]) for sample in samples)
    ]


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list) or len(getattr(value, "shape", ())) else None
