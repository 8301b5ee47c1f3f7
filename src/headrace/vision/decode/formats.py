"""Chooses a file's decoder by its content."""

from __future__ import annotations

from typing import Any, NamedTuple

from headrace.core.sizes import KiB
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.jpeg import Jpeg, UnusualJpeg
from headrace.vision.decode.pillow import PillowImage
from headrace.vision.render.geometry import View


class Header(NamedTuple):
    """Sizes are (height, width)."""

    stored: tuple[int, int]
    upright: tuple[int, int]
    orientation: int
    format: str
    mode: str


def open_image(file: Encoded) -> Jpeg | PillowImage:
    if file.data.startswith(b"\xff\xd8"):
        try:
            return Jpeg(file)
        except UnusualJpeg:
            pass
    return PillowImage(file)


def read_header(path: str) -> Header:
    file = Encoded(path, head=4 * KiB)
    try:
        return header_of(open_image(file))
    finally:
        file.close()


def header_of(image: Jpeg | PillowImage) -> Header:
    stored, orientation = as_stored(image)
    return Header(stored, View.of(*stored, orientation).size, orientation, image.format, image.mode)


def as_stored(image: Any) -> tuple[tuple[int, int], int]:
    """The file's own size and orientation, even where its decoder turns it."""
    turned = getattr(image, "turned", 1)
    return View.of(image.height, image.width, turned).size, max(turned, image.orientation)
