"""Images: `Load` and the ops that it composes."""

from headrace.vision.decode.files import ImageError
from headrace.vision.load import Load
from headrace.vision.ops.basic import (
    CenterCrop,
    ColorJitter,
    Flip,
    Normalize,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
)
from headrace.vision.ops.detection import Expand, IoUCrop, Letterbox
from headrace.vision.sheet import show
from headrace.vision.targets.boxes import to_original

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Expand",
    "Flip",
    "ImageError",
    "IoUCrop",
    "Letterbox",
    "Load",
    "Normalize",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Rotate",
    "show",
    "to_original",
]
