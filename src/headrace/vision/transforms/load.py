"""`from_transforms`: a `Load` that runs another library's composition."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from headrace.core.context import current
from headrace.core.nest import map_leaves
from headrace.core.tensors import is_tensor, to_array
from headrace.vision.load import Load, record_of
from headrace.vision.pictures import Pictures
from headrace.vision.render.recipe import Recipe
from headrace.vision.targets.annotations import has_targets
from headrace.vision.transforms.forms import levels_after
from headrace.vision.transforms.recorded import Recorded
from headrace.vision.transforms.runs import Run, apply, flattened

_OPTIONS = "background", "bits", "exif", "max_pixels"


def from_transforms(transforms: Any, **options: Any) -> Load:
    """A `Load` that does what a torchvision, timm or `paddle.vision` composition does to an RGB image.

    Transforms that it does not know run as they are. `image` is the composition's result, as NumPy arrays.
    The options are `Load`'s `background`, `bits`, `exif` and `max_pixels`.
    """
    if others := sorted(options.keys() - _OPTIONS):
        raise TypeError(f"from_transforms takes {', '.join(_OPTIONS)}, but not {others[0]}")
    for transform in flattened(transforms):
        if isinstance(transform, type) or not callable(transform):
            raise TypeError(f"from_transforms takes a composition, a transform or a list, not {transform!r}")
    return Transforms(transforms, **options)


class Transforms(Load):
    def __init__(self, transforms: Any, **options: Any) -> None:
        super().__init__(full_decode=True, **options)
        self._transforms, self.runs_many = transforms, False
        self.levels = levels_after(list(flattened(transforms)))

    def wrapped(self) -> Sequence[Any]:
        return (self._transforms,)

    def __call__(self, sample: Any) -> dict[str, Any]:
        record, context = record_of(sample), current()
        if has_targets(record):
            problem = "boxes, masks and key points cannot follow from_transforms: use Load's own ops"
            raise context.fatal(ValueError(problem))
        pictures = Pictures(self._decoder, *self._reading, context)

        def fuse(run: Run, image: Image.Image, is_last: bool) -> Any:
            start = Recorded.of(image, pictures)
            if is_last:
                return run.form.array(run.record(start, pictures), partial(context.output, self, "image"))
            return run.fused(image, start, pictures)

        with pictures.files:
            image = Recorded(Recipe(pictures.open(record)), pictures, {})
            result = map_leaves(_as_array, apply(list(flattened(self._transforms)), image, fuse))
        if "image" not in record:
            record.pop("bytes", None)
        return record | {"image": result}


def _as_array(_: object, value: Any) -> Any:
    if isinstance(value, Image.Image):
        return np.array(value)
    return array if is_tensor(value) and (array := to_array(value)) is not None else value
