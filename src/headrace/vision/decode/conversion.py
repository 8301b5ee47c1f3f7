"""From any of Pillow's modes to 8-bit RGB, without losing the picture on the way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.vision.render.kernels.types import Pixels

WHITE = 255, 255, 255
# Converting in strips keeps Pillow's copies small.
STRIP_PIXELS = 1 << 16
# 16-bit values that go no higher are either dark, or of a sensor with fewer bits.
DIM_BITS = 12


class Unconvertible(ValueError):
    """Its text follows the image's name."""


class Depth(NamedTuple):
    """What a file of 16-bit values says of them."""

    stated: int | None = None
    # PNG's rule is to scale the values up to 16 bits, but some writers leave them as they are.
    may_be_scaled: bool = False
    # Pillow keeps only the high bytes of colours.
    low_bytes: Callable[[], Pixels] | None = None


@dataclass
class Outcome:
    # For 16 bits of no stated depth: whether no value needs more than DIM_BITS. Otherwise None.
    is_dim: bool | None = None
    used_alpha: bool = False
    used_low_bits: bool = False


@dataclass(frozen=True)
class Conversion:
    background: tuple[int, ...] | None = WHITE
    bits: int | None = None

    def write(self, image: Image.Image, depth: Depth | None, out: Pixels) -> Outcome:
        """Fill `out` from the image. `depth` is for one whose file holds 16 bits."""
        outcome = Outcome()
        if image.mode.startswith("I") or depth:
            image = self._narrowed(image, depth or Depth(), outcome)
        (width, height), background = image.size, self.background
        step, least_alpha, is_blank = max(1, STRIP_PIXELS // width), 255, True
        for top in range(0, height, step):
            strip = image.crop((0, top, width, min(top + step, height)))
            if image.has_transparency_data:
                strip = strip.convert("LA").convert("RGBA") if strip.mode == "La" else strip.convert("RGBA")
                if background and (least := int(np.asarray(strip.getchannel("A")).min())) < 255:
                    least_alpha, drawing = min(least_alpha, least), strip
                    strip = Image.new("RGB", strip.size, background)
                    strip.paste(drawing, mask=drawing)
            out[top : top + step] = _rgb(strip)
            is_blank = is_blank and image.has_transparency_data and (out[top : top + step] == out[0, 0]).all()
        outcome.used_alpha = least_alpha < 255
        if outcome.used_alpha and is_blank and _varies(image):
            raise Unconvertible(
                f"comes out as one colour when its transparent parts are filled with {background}. Pass "
                "another background= to Load, such as 0 for black, or background=None to drop alpha."
            )
        return outcome

    def _narrowed(self, image: Image.Image, depth: Depth, outcome: Outcome) -> Image.Image:
        """The same image with 8 bits a channel."""
        bits = depth.stated or self.bits
        values: NDArray[Any] = np.asarray(image)
        if depth.low_bytes:
            if bits == 16 or (not bits and values[..., :3].max() >> (DIM_BITS - 8)):
                outcome.is_dim = None if bits else False
                return image
            values = values.astype(np.uint16) << 8
            values |= depth.low_bytes()
        values = np.atleast_3d(values)
        colours, alpha = values[..., :3], values[..., 3:]
        peak = int(colours.max())
        if peak >> 16 or colours.min() < 0:
            raise Unconvertible("has values outside 0 to 65535. Scale them in a function of your own.")
        if not bits:
            bits, outcome.is_dim = 16, (not peak >> DIM_BITS if peak else None)
        elif depth.stated and (peak >> bits or (depth.may_be_scaled and _is_scaled_up(colours, bits))):
            bits = 16
        elif peak >> bits:
            raise Unconvertible(f"has the value {peak:,}, which does not fit in bits={bits}")
        outcome.used_low_bits = bits < 16
        channels = [colours >> (bits - 8)]
        if alpha.size:
            channels.append(alpha >> (8 if alpha.max() >> bits else bits - 8))
        elif isinstance(key := image.info.get("transparency"), (int, tuple)):
            channels.append((colours != key).any(-1, keepdims=True) * np.uint8(255))
        narrow = np.concatenate(channels, -1, dtype=np.uint8, casting="unsafe")
        return Image.fromarray(narrow[..., 0] if narrow.shape[2] == 1 else narrow)


def _is_scaled_up(dark: NDArray[Any], bits: int) -> bool:
    """Scaling leaves the added bits of a dark value at 0, or at 1 by rounding."""
    return int((dark & ((1 << (16 - bits)) - 1)).max()) <= 1


def _varies(image: Image.Image) -> bool:
    return image.getcolors(1) is None


def _rgb(image: Image.Image) -> Pixels:
    """Pixels that broadcast to (height, width, 3)."""
    if image.mode != "F":
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    values = np.asarray(image)
    if not (values.min() >= 0 and values.max() <= 1):
        raise Unconvertible("has values outside 0 to 1. Scale them in a function of your own.")
    return np.asarray(values * 255 + 0.5).astype(np.uint8)[..., None]
