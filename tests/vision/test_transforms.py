"""torchvision has no build for the tests' torch, so classes in its modules' names stand in for its own."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import photo

import headrace as hr
from headrace.vision import Load

PIXELS = photo(20, 30)


class Transform:
    __module__ = "torchvision.transforms.v2._transform"

    def __call__(self, sample):
        if isinstance(sample, dict):
            return {name: self(value) for name, value in sample.items()}
        return ImageOps.invert(sample) if isinstance(sample, Image.Image) else sample


class Inverse(Transform):
    """A user's subclass."""


class ToPILImage(Transform):
    __module__ = "torchvision.transforms.v2._type_conversion"

    def __call__(self, sample):
        return Image.fromarray(sample)


class Compose:
    __module__ = "torchvision.transforms.transforms"

    def __init__(self, *transforms):
        self.transforms = transforms

    def __call__(self, sample):
        for transform in self.transforms:
            sample = transform(sample)
        return sample


@pytest.mark.parametrize("transform", [Inverse(), Compose(Inverse()), Compose(ToPILImage(), Inverse())])
def test_a_transform_acts_inside_load(transform):
    assert np.array_equal(Load(transform)({"image": PIXELS})["image"], 255 - PIXELS)


def test_as_a_map_it_acts_or_is_refused():
    assert np.array_equal(hr.Pipeline([Image.fromarray(PIXELS)]).map(Inverse())[0], 255 - PIXELS)
    with pytest.raises(TypeError, match=r"Inverse acts only on tensors and Pillow images.*Load"):
        list(hr.Loader(hr.Pipeline([{"image": PIXELS}]).map(Load()).map(Inverse()), on_error="drop"))
