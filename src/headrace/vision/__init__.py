"""Images: `Load` and the ops that it composes."""

from headrace.vision.batching import PadImages, Targets
from headrace.vision.decode.files import ImageError
from headrace.vision.load import Load
from headrace.vision.mix import Mix
from headrace.vision.ops.basic import (
    CenterCrop,
    Flip,
    PerBatch,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
)
from headrace.vision.ops.choice import During, Maybe, OneOf
from headrace.vision.ops.colour import Blur, ColorJitter, Grey, Hsv, Solarize
from headrace.vision.ops.detection import Affine, Expand, IoUCrop, Letterbox, ScaleJitter
from headrace.vision.ops.final import Erase, Normalize, Views
from headrace.vision.ops.joining import Blend, Mosaic
from headrace.vision.ops.policies import RandAugment, TrivialAugment
from headrace.vision.sheet import show
from headrace.vision.targets.original import to_original
from headrace.vision.transforms.load import from_transforms

__all__ = [
    "Affine",
    "Blend",
    "Blur",
    "CenterCrop",
    "ColorJitter",
    "During",
    "Erase",
    "Expand",
    "Flip",
    "Grey",
    "Hsv",
    "ImageError",
    "IoUCrop",
    "Letterbox",
    "Load",
    "Maybe",
    "Mix",
    "Mosaic",
    "Normalize",
    "OneOf",
    "PadImages",
    "PerBatch",
    "RandAugment",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Rotate",
    "ScaleJitter",
    "Solarize",
    "Targets",
    "TrivialAugment",
    "Views",
    "from_transforms",
    "show",
    "to_original",
]
