"""RandAugment and TrivialAugment, which draw among the same changes with their authors' strengths."""

from __future__ import annotations

import re

from headrace.core.errors import whole_number
from headrace.core.keys import Draws
from headrace.vision.ops import arguments
from headrace.vision.ops.arguments import Range
from headrace.vision.ops.basic import Op
from headrace.vision.render import matrices
from headrace.vision.render.kernels import types
from headrace.vision.render.kernels.types import ADJUSTMENTS, BICUBIC, NEAREST
from headrace.vision.render.recipe import Colour, Recipe
from headrace.vision.render.steps import Step

_FACTORS = "saturation", "contrast", "brightness", "sharpness"
_WARPS = "rotate", "shear x", "shear y", "translate x", "translate y"
_SHARED = "autocontrast", "equalize", "posterize", "solarize", *_FACTORS, *_WARPS
_TIMMS, _TORCHVISIONS = (*_SHARED, "invert", "solarize add"), (*_SHARED, "identity")
# ImageNet's mean.
_TIMMS_FILL = 124, 116, 104
_HIGHEST_BIN = 30
_SETTING = re.compile(r"(mstd|mmax|inc|m|n|p)(\d+\.?\d*)")


def change(recipe: Recipe, name: str, amount: float, filter: int, fill: Colour) -> None:
    """Translations are in pixels, and shears about the top left corner."""
    if name in ADJUSTMENTS:
        recipe.adjust(ADJUSTMENTS.index(name), amount)
        return
    recipe.note("{} {:.3g}", name, amount)
    if name == "sharpness":
        recipe.add(Step(types.SHARPEN, (amount,)))
    elif name == "rotate" and amount:
        recipe.warp(matrices.rotation(amount, *recipe.view.size), filter, fill)
    elif name in _WARPS and amount:
        x, y = (amount, 0) if name.endswith("x") else (0, amount)
        recipe.warp((1, x, 0, y, 1, 0) if name.startswith("shear") else matrices.shift(x, y), filter, fill)


class _Policy(Op):
    is_random = needs_rgb = True

    def __init__(self, filter: str | None, fill: Range) -> None:
        self._filter = None if filter is None else arguments.filter_number(filter)
        self._fill = arguments.colour(fill)

    def _as_torchvision(self, recipe: Recipe, draws: Draws, bin: int, most: dict[str, float]) -> None:
        name = _TORCHVISIONS[draws.below(len(_TORCHVISIONS))]
        share = bin / _HIGHEST_BIN
        signed = share * most.get(name, 0) * (-1 if draws.below(2) else 1)
        amounts = {
            "posterize": 8 - round(bin / (_HIGHEST_BIN / most["posterize"])),
            "solarize": 255 * (1 - share),
        }
        amount = 1 + signed if name in _FACTORS else int(signed) if name.startswith("translate") else signed
        change(recipe, name, amounts.get(name, amount), self._filter or NEAREST, self._fill)


class RandAugment(_Policy):
    """timm's, given its string such as "rand-m9-mstd0.5-inc1"; or torchvision's, given `ops` and `magnitude`.

    By default timm's warps use the filter of the resize before, and fill with ImageNet's mean.
    torchvision's take the nearest pixel, and fill with black.
    """

    def __init__(
        self,
        config: str | None = None,
        *,
        ops: int | None = None,
        magnitude: int | None = None,
        filter: str | None = None,
        fill: Range | None = None,
    ) -> None:
        super().__init__(filter, (0 if config is None else _TIMMS_FILL) if fill is None else fill)
        if config is not None and (ops is not None or magnitude is not None):
            raise TypeError("RandAugment takes timm's string, or torchvision's ops= and magnitude=, not both")
        self._timms = None if config is None else _settings_in(config)
        self._ops = whole_number("ops", 2 if ops is None else ops)
        self._bin = whole_number("magnitude", 9 if magnitude is None else magnitude)
        arguments.number("magnitude", self._bin, 0, _HIGHEST_BIN)

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        if self._timms:
            for _ in range(int(self._timms["n"])):
                if draws.uniform() < self._timms["p"]:
                    self._as_timm(recipe, draws, self._timms)
            return
        height, width = (side * 150 / 331 for side in recipe.view.size)
        most = dict(zip(_WARPS, (30, 0.3, 0.3, width, height), strict=True)) | dict.fromkeys(_FACTORS, 0.9)
        for _ in range(self._ops):
            self._as_torchvision(recipe, draws, self._bin, most | {"posterize": 4})

    def _as_timm(self, recipe: Recipe, draws: Draws, settings: dict[str, float]) -> None:
        name, mean, spread = _TIMMS[draws.below(len(_TIMMS))], settings["m"], settings["mstd"]
        level = draws.uniform(0, mean) if spread > 100 else mean + spread * draws.normal()
        share, rises = min(max(level, 0), settings["mmax"] or 10) / 10, settings["inc"]
        signed, (height, width) = share * (-1 if draws.below(2) else 1), recipe.view.size
        amount: float = 0
        if name in _WARPS:
            amount = signed * (30, 0.3, 0.3, 0.45 * width, 0.45 * height)[_WARPS.index(name)]
        elif name in _FACTORS:
            amount = max(0.1, 1 + 0.9 * signed) if rises else 0.1 + 1.8 * share
        elif name == "solarize add":
            amount = min(128, int(110 * share))
        elif name in ("posterize", "solarize"):
            full, amount = (4, int(4 * share)) if name == "posterize" else (256, min(256, int(256 * share)))
            amount = full - amount if rises else amount
        change(
            recipe,
            name,
            amount,
            min(recipe.filter, BICUBIC) if self._filter is None else self._filter,
            self._fill,
        )


class TrivialAugment(_Policy):
    """torchvision's TrivialAugmentWide: one change, at any strength."""

    def __init__(self, filter: str = "nearest", fill: Range = 0) -> None:
        super().__init__(filter, fill)
        self._most = dict(zip(_WARPS, (135, 0.99, 0.99, 32, 32), strict=True)) | dict.fromkeys(_FACTORS, 0.99)
        self._most["posterize"] = 6

    def plan(self, recipe: Recipe, draws: Draws) -> None:
        self._as_torchvision(recipe, draws, draws.below(_HIGHEST_BIN + 1), self._most)


def _settings_in(config: object) -> dict[str, float]:
    first, *parts = str(config).split("-")
    found = [_SETTING.fullmatch(part) for part in parts]
    if first != "rand" or not all(found):
        raise ValueError(
            f'RandAugment takes a string such as "rand-m9-mstd0.5-inc1", with m, n, p, mstd, mmax and inc, '
            f"not {config!r}. For torchvision's, pass ops= and magnitude= by name."
        )
    defaults = {"m": 10, "n": 2, "p": 0.5, "mstd": 0, "mmax": 0, "inc": 0}
    return defaults | {match[1]: float(match[2]) for match in found if match}
