"""Divides a composition into runs of known transforms, and the others."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from PIL import Image

from headrace.vision.pictures import Pictures
from headrace.vision.transforms.changes import GEOMETRIC, change, is_change
from headrace.vision.transforms.forms import CONVERSIONS, Form
from headrace.vision.transforms.names import PADDLE, TORCHVISION, name_of, title_of
from headrace.vision.transforms.recorded import Recorded


class Run(NamedTuple):
    """Known transforms in a row, of which `changes` are those that change pixels."""

    transforms: Sequence[Any]
    changes: Sequence[Any]
    form: Form

    @property
    def title(self) -> str:
        return ", ".join(map(title_of, self.transforms))

    @property
    def is_geometric(self) -> bool:
        return all(name_of(transform) in GEOMETRIC for transform in self.changes)

    def record(self, image: Image.Image, pictures: Pictures) -> Recorded:
        for transform in self.changes:
            image = change(transform, pictures, image)
        return Recorded.of(image, pictures)

    def fused(self, image: Image.Image, start: Recorded, pictures: Pictures) -> Any:
        """`start` stands for `image`, which is handed on itself if the original would do so."""
        recorded = self.record(start, pictures)
        return image if recorded is start and self.form == Form() else self.form.value(recorded)

    def original(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


def is_rgb(value: Any) -> bool:
    return isinstance(value, Image.Image) and value.mode == "RGB" and 0 not in value.size


def is_composition(value: Any) -> bool:
    return type(value).__name__ == "Compose" and name_of(value) is not None


def flattened(transform: Any) -> Iterator[Any]:
    if is_composition(transform) or type(transform) in (list, tuple):
        for member in getattr(transform, "transforms", transform):
            yield from flattened(member)
    else:
        yield transform


def first_run(transforms: Sequence[Any]) -> Run | None:
    """For an RGB Pillow image."""
    form, changes, count = Form(), [], 0
    for transform in transforms:
        if (name := name_of(transform)) is None or (name[0] == PADDLE and not _takes_images(transform)):
            break
        if name[0] == TORCHVISION and form.kind == "tv_tensor":  # it may or may not keep that type
            break
        if name in CONVERSIONS and (converted := CONVERSIONS[name](transform, form)):
            form = converted
        elif is_change(transform, name, form):
            changes.append(transform)
        else:
            break
        count += 1
    return Run(transforms[:count], changes, form) if count else None


def _takes_images(transform: Any) -> bool:
    keys, paddle = getattr(transform, "keys", ()), sys.modules["paddle"]
    return (
        tuple(keys[:1]) == ("image",) and paddle.in_dynamic_mode() and paddle.get_default_dtype() == "float32"
    )


def apply(
    transforms: Sequence[Any],
    value: Any,
    fuse: Callable[[Run, Any, bool], Any],
    leave: Callable[[Any, Any], object] = lambda *_: None,
) -> Any:
    """`fuse` runs each run, and learns whether it is last. `leave` is told of the others."""
    while transforms:
        if run := first_run(transforms) if is_rgb(value) else None:
            transforms = transforms[len(run.transforms) :]
            value = fuse(run, value, not transforms)
        else:
            leave(transforms[0], value)
            if isinstance(value, Recorded):
                value.load()
            value, transforms = transforms[0](value), transforms[1:]
    return value
