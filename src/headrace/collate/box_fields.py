"""Which fields of a detection record have one entry for each box.

The sources' fields are declared here by name, since nothing else lasts through a user's maps and a cache.
Any others are declared in the record's own "box_fields". A user lists them there. `Load` leaves a dict
that says of each field whether it is one, so that a field which a later map adds is not taken for none.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

DECLARATION = "box_fields"
TEXTS = "transcriptions"
# The share that each box's image has in a blend.
WEIGHTS = "box_weights"
FACE_ATTRIBUTES = ("blur", "expression", "illumination", "invalid", "occlusion", "pose")
_OF_SOURCES = ("labels", "crowd", "difficult", "masks", "keypoints", TEXTS, WEIGHTS)
_NEVER = frozenset({"boxes", "image", "image_id", "original_size", "to_original", "flip_order", DECLARATION})

Sample = Mapping[Any, Any]


def has_boxes(sample: Sample) -> bool:
    return tuple(getattr(sample.get("boxes"), "shape", ()))[1:] == (4,)


def roles_in(sample: Sample) -> dict[Any, bool]:
    """Whether they are per-box, for the fields that its declaration covers."""
    said = sample.get(DECLARATION, {})
    return dict(said) if isinstance(said, Mapping) else roles_from(sample, said)


def roles_from(sample: Sample, names: Sequence[str]) -> dict[Any, bool]:
    """If these are all of the user's own per-box fields."""
    others = (
        name
        for name, value in sample.items()
        if name not in _NEVER and _length(value) is not None and not _is_of_a_source(name, value)
    )
    return dict.fromkeys(others, False) | dict.fromkeys([names] if isinstance(names, str) else names, True)


def without_declaration(sample: Sample) -> Sample:
    return {key: sample[key] for key in sample if key != DECLARATION} if DECLARATION in sample else sample


def sort_fields(samples: Sequence[Sample]) -> tuple[list[Any], list[Any]]:
    """The fields that are declared per-box, and the undeclared ones as long as `boxes` throughout."""
    roles = {name: role for sample in samples for name, role in roles_in(sample).items()}
    declared = [name for name in samples[0] if roles.get(name)]
    for sample in samples:
        for name in declared:
            require_per_box(sample, name)
    alike = [
        name
        for name in samples[0]
        if name not in _NEVER
        and not (name == "mask" and len(getattr(samples[0][name], "shape", ())) == 2)
        and name not in roles
        and all(_length(sample.get(name)) == len(sample["boxes"]) for sample in samples)
    ]
    declared += [name for name in alike if _is_of_a_source(name, samples[0][name])]
    is_any_box = any(len(sample["boxes"]) for sample in samples)
    return declared, [name for name in alike if is_any_box and name not in declared]


def require_per_box(sample: Sample, name: str) -> None:
    count, values = len(sample["boxes"]), sample.get(name)
    if (len(values) if isinstance(values, tuple) else _length(values)) != count:
        raise ValueError(f"{name!r} must have one entry for each of the record's {count} boxes")


def undeclared(names: Sequence[Any]) -> ValueError:
    return ValueError(
        f"{' and '.join(map(repr, names))} may have one entry for each box, or be as long as 'boxes' by "
        "chance. List all of your own per-box fields in box_fields=[...], which may be empty. Pass that to "
        "Load, or put it in the sample: dict(sample, box_fields=[...])."
    )


def _is_of_a_source(name: Any, value: Any) -> bool:
    """A user may well have a "pose" or a "blur" of the whole image, but hardly as a row of bytes."""
    if name not in FACE_ATTRIBUTES:
        return name in _OF_SOURCES
    return str(getattr(value, "dtype", "")).endswith(("uint8", "bool")) and len(value.shape) == 1


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list) or len(getattr(value, "shape", ())) else None
