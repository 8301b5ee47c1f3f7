"""The transforms that change an image's type or levels. They become part of writing the result."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace.core.tensors import from_array
from headrace.vision.render.kernels.types import Levels
from headrace.vision.transforms.names import PADDLE, TIMM, TORCHVISION, V2, Name, library_of, name_of
from headrace.vision.transforms.recorded import Recorded

_UNIT = Levels((1 / 255,) * 3, (0.0,) * 3, False)
_UNSCALED = _UNIT._replace(scale=(1.0,) * 3)
_TORCH_KINDS = "torch", "tv_tensor"


class Form(NamedTuple):
    """What the original would hold by now. It is uint8 without `levels`, and float32 with them."""

    kind: str = "pillow"  # or "numpy", "torch", "tv_tensor" or "paddle"
    is_planar: bool = False
    levels: Levels | None = None
    # Whether the original divides by 255. A product differs in the last bit, which matters to a mask's ids.
    divides: bool = False

    def array(self, image: Recorded, room: Callable[..., Any] = np.empty) -> NDArray[Any]:
        """`room` is used if the kernels write in this form's order."""
        is_direct = self.is_planar == bool(self.levels)
        pixels = image.pixels(_UNSCALED if self.divides else self.levels, room if is_direct else np.empty)
        if self.divides:
            pixels /= 255
        return pixels if is_direct else pixels.transpose((2, 0, 1) if self.is_planar else (1, 2, 0))

    def value(self, image: Recorded) -> Any:
        if self.kind == "pillow":
            image.load()
            return image
        array = self.array(image)
        if self.kind == "tv_tensor":
            return from_array("torch", array).as_subclass(sys.modules["torchvision.tv_tensors"].Image)
        return array if self.kind == "numpy" else from_array(self.kind, array)


def levels_after(transforms: Sequence[Any]) -> Levels | None:
    """On the guess that unknown transforms keep them."""
    form = Form()
    for transform in transforms:
        if (name := name_of(transform)) in CONVERSIONS:
            form = CONVERSIONS[name](transform, form) or form
    return form.levels


def _from_pillow(made: Form) -> Callable[[Any, Form], Form | None]:
    return lambda _, form: made if form == Form() else None


def _to_tensor(_: Any, form: Form) -> Form | None:
    torch = sys.modules["torch"]
    return (
        Form("torch", True, _UNIT, True)
        if form == Form() and torch.get_default_dtype() is torch.float32
        else None
    )


def _to_dtype(transform: Any, form: Form) -> Form | None:
    if form.kind not in _TORCH_KINDS or form.levels or transform.dtype is not sys.modules["torch"].float32:
        return None
    levels = _UNIT if getattr(transform, "scale", True) else _UNSCALED
    return form._replace(levels=levels, divides=library_of(type(transform)) == TORCHVISION)


def _to_pure_tensor(_: Any, form: Form) -> Form | None:
    return form._replace(kind="torch") if form.kind in _TORCH_KINDS else None


def _normalize(transform: Any, form: Form) -> Form | None:
    return _normalised(transform, form) if form.kind in _TORCH_KINDS and form.levels else None


def _normalised(transform: Any, form: Form) -> Form | None:
    means, stds = _three(transform.mean), _three(transform.std)
    if not (means and stds and all(stds)):
        return None
    scale, bias, _ = form.levels or _UNSCALED
    scale = tuple(factor / std for factor, std in zip(scale, stds, strict=True))
    bias = tuple((offset - mean) / std for offset, mean, std in zip(bias, means, stds, strict=True))
    return form._replace(levels=Levels(scale, bias, False), divides=False)


def _three(values: Any) -> list[float] | None:
    values = values.tolist() if hasattr(values, "tolist") else values
    values = values if isinstance(values, (list, tuple)) else [values]
    if len(values) not in (1, 3) or not all(isinstance(value, (int, float)) for value in values):
        return None
    return list(values) * (3 // len(values))


def _paddle_to_tensor(transform: Any, form: Form) -> Form | None:
    is_known = form == Form() and transform.data_format in ("CHW", "HWC")
    return Form("paddle", transform.data_format == "CHW", _UNIT, True) if is_known else None


def _paddle_transpose(transform: Any, form: Form) -> Form | None:
    if form.kind not in ("pillow", "numpy") or form.is_planar or tuple(transform.order) != (2, 0, 1):
        return None
    return Form("numpy", True, form.levels)


def _paddle_normalize(transform: Any, form: Form) -> Form | None:
    if transform.to_rgb or transform.data_format != ("CHW" if form.is_planar else "HWC"):
        return None
    kind = "numpy" if form.kind == "pillow" else form.kind
    return _normalised(transform, form._replace(kind=kind)) if kind in ("numpy", "paddle") else None


# Each gives the form after that transform, or None where it has to run as it is.
CONVERSIONS: dict[Name, Callable[[Any, Form], Form | None]] = {
    **{
        (library, name): conversion
        for library in (TORCHVISION, V2)
        for name, conversion in (
            ("ToTensor", _to_tensor),
            ("PILToTensor", _from_pillow(Form("torch", True))),
            ("ConvertImageDtype", _to_dtype),
            ("Normalize", _normalize),
        )
    },
    (V2, "ToImage"): _from_pillow(Form("tv_tensor", True)),
    (V2, "ToDtype"): _to_dtype,
    (V2, "ToPureTensor"): _to_pure_tensor,
    (TIMM, "MaybeToTensor"): _to_tensor,
    (TIMM, "MaybePILToTensor"): _from_pillow(Form("torch", True)),
    (TIMM, "ToNumpy"): _from_pillow(Form("numpy", True)),
    (PADDLE, "ToTensor"): _paddle_to_tensor,
    (PADDLE, "Transpose"): _paddle_transpose,
    (PADDLE, "Normalize"): _paddle_normalize,
}
