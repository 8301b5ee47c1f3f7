"""The transforms that change pixels. Each draws with its own code, and acts on a recorded image."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from PIL import Image

from headrace.vision.pictures import Pictures
from headrace.vision.render.kernels import types
from headrace.vision.render.recipe import Recipe
from headrace.vision.render.steps import Step
from headrace.vision.transforms.forms import Form
from headrace.vision.transforms.names import PADDLE, TIMM, TORCHVISION, V2, Name, name_of
from headrace.vision.transforms.recorded import Recorded


def _in(libraries: tuple[str, ...], *names: str) -> set[Name]:
    return {(library, name) for library in libraries for name in names}


_TORCHVISIONS, _ALL = (TORCHVISION, V2), (TORCHVISION, V2, PADDLE)
_FLIPS = _in(_ALL, "RandomHorizontalFlip", "RandomVerticalFlip")
_CROPS = _in(_ALL, "CenterCrop", "RandomCrop") | _in((TIMM,), "CenterCropOrPad", "RandomCropOrPad")
_RESIZES = _in(_ALL, "Resize", "RandomResizedCrop") | _in((V2,), "RandomResize", "RandomShortestSize")
_RESIZES |= _in((TIMM,), "RandomResizedCropAndInterpolation", "ResizeKeepRatio")
GEOMETRIC = _FLIPS | _CROPS | _RESIZES
_POLICIES = _in(_TORCHVISIONS, "RandAugment", "TrivialAugmentWide", "AutoAugment")
_WARPS = _in(_TORCHVISIONS, "RandomRotation", "RandomAffine")
_JITTERS = _in(_TORCHVISIONS, "ColorJitter")
_CHOICES = _in(_TORCHVISIONS, "RandomApply", "RandomChoice", "RandomOrder", "Compose")
_TIMMS_POLICIES = _in((TIMM,), "RandAugment", "AutoAugment")
_ALONE = GEOMETRIC | _POLICIES | _WARPS | _JITTERS | _TIMMS_POLICIES

# In the order of ColorJitter's draws.
_JITTERED = types.PILLOWS_BRIGHTNESS, types.PILLOWS_CONTRAST, types.PILLOWS_SATURATION, types.HUE
_TIMMS_ADJUSTMENTS = {
    "auto_contrast": types.AUTOCONTRAST,
    "brightness": types.PILLOWS_BRIGHTNESS,
    "color": types.PILLOWS_SATURATION,
    "contrast": types.PILLOWS_CONTRAST,
    "equalize": types.EQUALIZE,
    "invert": types.INVERT,
    "posterize": types.POSTERIZE,
    "solarize": types.SOLARIZE,
    "solarize_add": types.SOLARIZE_ADD,
}


def is_change(transform: Any, name: Name | None, form: Form) -> bool:
    """Whether it is known, and does to that form what it does to a Pillow image."""
    if isinstance(getattr(transform, "fill", None), dict):  # it goes by the image's type
        return False
    if form.kind == "pillow":
        if name in _CHOICES:
            return all(is_change(member, name_of(member), form) for member in transform.transforms)
        return name in _ALONE
    if name is None or name[0] not in _TORCHVISIONS or form.kind not in ("torch", "tv_tensor"):
        return False
    if name in _FLIPS or form.levels:
        return name in _FLIPS
    if name in _RESIZES and name[0] == V2:  # the first version resizes in floats
        filter = getattr(transform.interpolation, "value", transform.interpolation)
        return transform.antialias is True and filter == "bilinear"  # torch clips other filters otherwise
    return name in _CROPS


def change(transform: Any, pictures: Pictures, image: Image.Image) -> Image.Image:
    recorded, name = Recorded.of(image, pictures), name_of(transform)
    changed: Image.Image
    if name in _JITTERS:
        changed = _jittered(transform, recorded)
    elif name in _CHOICES:
        members = [partial(change, member, pictures) for member in transform.transforms]
        changed = _with(transform, transforms=members)(recorded)
    elif name == (TIMM, "RandAugment"):
        changed = _with(transform, ops=[partial(_augmented, op, pictures) for op in transform.ops])(recorded)
    elif name == (TIMM, "AutoAugment"):
        policy = [[partial(_augmented, op, pictures) for op in ops] for ops in transform.policy]
        changed = _with(transform, policy=policy)(recorded)
    else:
        changed = transform(recorded)
    return changed


def _with(transform: Any, **replaced: Any) -> Callable[[Image.Image], Any]:
    """Its own code, with some of its attributes replaced."""
    kind = type(transform)
    return partial(getattr(kind, "forward", kind.__call__), SimpleNamespace(**vars(transform) | replaced))


def _jittered(transform: Any, image: Recorded) -> Recorded:
    order, *amounts = transform.get_params(
        transform.brightness, transform.contrast, transform.saturation, transform.hue
    )
    for number in order.tolist():
        if (amount := amounts[number]) is not None:
            image = image.then(Recipe.adjust, _JITTERED[number], amount)
    return image


def _augmented(op: Any, pictures: Pictures, image: Image.Image) -> Any:
    if name_of(op) != (TIMM, "AugmentOp") or getattr(op.aug_fn, "__module__", "") != type(op).__module__:
        return op(image)

    def act(given: Image.Image, *amount: float, **options: Any) -> Any:
        recorded, name = Recorded.of(given, pictures), op.aug_fn.__name__
        if name in _TIMMS_ADJUSTMENTS:
            return recorded.then(Recipe.adjust, _TIMMS_ADJUSTMENTS[name], *amount)
        if name == "sharpness":
            return recorded.then(Recipe.add, Step(types.SHARPEN, amount))
        return op.aug_fn(recorded, *amount, **options)

    return _with(op, aug_fn=act)(image)
