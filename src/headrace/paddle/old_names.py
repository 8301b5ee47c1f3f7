"""Gives a 1.x program `paddle.fluid`, and with it the names that other libraries have removed since."""

from __future__ import annotations

import collections.abc
import importlib
import re
import sys
import time
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np
import paddle
import PIL
from PIL import Image, ImageDraw, ImageFont

from headrace.core.errors import add_note

_FLUID = "paddle.fluid"
_NEW_RULES = {
    r"Python integer -?\d+ out of bounds for u?int": (
        "NumPy 2 refuses a Python integer that does not fit the type, where NumPy 1 widened or wrapped it.\n"
        "Run the program under NumPy 1 (pip install 'numpy<2'), or use a wider type there, such as np.int64."
    ),
    "only 0-dimensional arrays can be converted to Python scalars": (
        "Before NumPy 2.4, an array of one element would do as a number.\n"
        "Run the program under an older NumPy (pip install 'numpy<2.4'), or add .item() there."
    ),
}


def offer_fluid() -> None:
    """Nothing changes for a program that never asks for it."""

    def attribute(name: str) -> Any:
        if name == "fluid":
            return importlib.import_module(_FLUID)
        raise AttributeError(f"module 'paddle' has no attribute {name!r}")

    sys.meta_path.insert(0, _Finder())
    vars(paddle).setdefault("__getattr__", attribute)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _FLUID else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        importlib.import_module("headrace.paddle.fluid.names").provide_as_paddle_fluid()
        for owner, names in _removed().items():
            for name in names.keys() - vars(owner).keys():
                setattr(owner, name, names[name])
        sys.excepthook = partial(_with_way_out, sys.excepthook)


def _with_way_out(show: Any, kind: Any, error: BaseException, frames: Any) -> None:
    """NumPy's rules are compiled into it, so they cannot be put back as its names can."""
    for each in (error, error.__cause__):
        if notes := [note for sign, note in _NEW_RULES.items() if re.search(sign, str(each))]:
            add_note(error, notes[0])
            break
    show(kind, error, frames)


def _removed() -> dict[Any, dict[str, Any]]:
    return {
        PIL: {"PILLOW_VERSION": PIL.__version__},
        Image: {
            "ANTIALIAS": Image.Resampling.LANCZOS,
            "LINEAR": Image.Resampling.BILINEAR,
            "CUBIC": Image.Resampling.BICUBIC,
        },
        ImageDraw.ImageDraw: {"textsize": lambda draw, *text, **how: draw.textbbox((0, 0), *text, **how)[2:]},
        ImageFont.FreeTypeFont: {
            "getsize": lambda font, text, **how: font.getbbox(text, **how)[2:],
            "getoffset": lambda font, text: font.getbbox(text)[:2],
        },
        np: {
            **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
            **dict.fromkeys(("Inf", "Infinity", "PINF", "infty"), np.inf),
            **dict.fromkeys(("NaN", "NAN"), np.nan),
            "NINF": -np.inf,
            "long": int,
            "unicode": str,
            "float_": np.float64,
            "complex_": np.complex128,
            "bool8": np.bool_,
            "string_": np.bytes_,
            "unicode_": np.str_,
            "alltrue": np.all,
            "sometrue": np.any,
            "product": np.prod,
            "cumproduct": np.cumprod,
            "mat": np.asmatrix,
            "round_": np.round,
            "row_stack": np.vstack,
            "alen": len,
            "asscalar": lambda array: array.item(),
            "asfarray": lambda values, dtype=float: np.asarray(values, dtype),
            "in1d": lambda values, among, **how: np.isin(np.ravel(values), among, **how),
        },
        collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__},
        time: {"clock": time.perf_counter},
    }
