"""Which images a cache of version 1 holds with other pixels than they should have."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from PIL import Image

from headrace.core.context import Context
from headrace.vision.decode import entropy, png
from headrace.vision.decode.decoder import Decoder
from headrace.vision.decode.exif import orientation_in
from headrace.vision.decode.files import encoded_in
from headrace.vision.decode.formats import as_stored
from headrace.vision.decode.jpeg import Jpeg
from headrace.vision.targets.frames import boxes_are_upright


def decodes_otherwise(record: Any, decoder: Decoder, upright: bool | None, context: Context) -> bool:
    """It dropped alpha, kept the top 8 of 16 bits, knew only early EXIF, and let damage pass.

    A damaged file raises, and so do boxes that do not fit it.
    """
    if isinstance(record, Mapping) and "image" in record:
        image = record["image"]
        return isinstance(image, Image.Image) and (image.has_transparency_data or image.mode.startswith("I"))
    if (file := encoded_in(record)) is None:
        return False
    with closing(file):
        source = decoder.open(file)
        if isinstance(record, Mapping):
            stored, orientation = as_stored(source)
            boxes_are_upright(record, stored, orientation, upright)
            if "boxes" in record and orientation != source.orientation:
                return True
        if source.orientation != orientation_in(source.exif):
            return True
        if isinstance(source, Jpeg):
            file.read(file.size)
            if entropy.AVAILABLE and entropy.build(file.data):
                return False
        elif not (source.has_alpha or source.depth):
            if source.format == "PNG":
                png.require_sound(file)
            return False
        outcome = decoder.try_whole(source, context)
    decoder.require_known_depth(outcome, file.name, context)
    return outcome.used_alpha or outcome.used_low_bits
