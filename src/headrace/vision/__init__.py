"""Images: `Load` and the ops that it composes."""

from headrace.vision.files import ImageError
from headrace.vision.load import Load
from headrace.vision.ops import (
    CenterCrop,
    ColorJitter,
    Flip,
    Normalize,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
)

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Flip",
    "ImageError",
    "Load",
    "Normalize",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Rotate",
]
