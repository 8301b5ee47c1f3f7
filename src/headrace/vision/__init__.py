"""Images: `Load` and the ops that it composes."""

from headrace.vision.boxes import to_original
from headrace.vision.detection_ops import Expand, IoUCrop, Letterbox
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
from headrace.vision.sheet import show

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
