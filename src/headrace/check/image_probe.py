"""Decodes one image in full, and says what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import xxhash
from PIL import Image

from headrace.check.probes import Facts
from headrace.core.context import current
from headrace.files import paths
from headrace.files.opening import open_raw
from headrace.vision.files import Encoded
from headrace.vision.formats import header_of, open_image
from headrace.vision.indexed import decode_part
from headrace.vision.jpeg import Jpeg, UnusualJpeg
from headrace.vision.kernels.types import Area
from headrace.vision.load import MAX_PIXELS
from headrace.vision.pillow import PillowImage


def probe_image(record: Mapping[str, Any], facts: Facts) -> None:
    path = record["path"]
    file = Encoded(path)
    try:
        source = open_image(file)
        header = header_of(source)
        if source.height * source.width > MAX_PIXELS:
            raise file.error(f"has {source.width}x{source.height} pixels, past the limit of {MAX_PIXELS:,}")
        try:
            facts.scratch = _decode(source)
        except UnusualJpeg:
            facts.scratch = _decode(PillowImage(file))
    finally:
        file.close()
    facts.measures, facts.digest = header.upright, _digest_of(file)
    named = _image_format_by_suffix(paths.suffix(path))
    if named and named != header.format.replace("MPO", "JPEG"):
        facts.problems.append(("misnamed file", f"{path} is really {header.format}"))
    if header.mode != "RGB":
        facts.problems.append(("odd mode", f"{path} has mode {header.mode}"))
    if header.orientation != 1:
        facts.problems.append(("EXIF rotation", f"{path} has orientation {header.orientation}"))
    stated = tuple(record.get("original_size", (0, 0)))
    if min(stated) > 0 and stated not in (header.stored, header.upright):
        sizes = "{1}x{0}, but its annotation says {3}x{2}".format(*header.stored, *stated)
        facts.problems.append(("wrong size", f"{path} is {sizes}"))


def _decode(source: Jpeg | PillowImage) -> int:
    size, unseen = source.buffer_bytes(1), source.unseen_bytes()
    with current().scratch(size, unseen) as buffer:
        whole = Area(0, source.height, 0, source.width)
        if not (isinstance(source, Jpeg) and decode_part(source, buffer, 1, whole, current())):
            source.decode(buffer, 1, source.height)
    return size + unseen


def _image_format_by_suffix(suffix: str) -> str | None:
    return "JPEG" if suffix in (".jpg", ".jpeg") else Image.registered_extensions().get(suffix)


def _digest_of(file: Encoded) -> int:
    if len(file.data) == file.size:
        return xxhash.xxh3_64_intdigest(file.data)
    digest = xxhash.xxh3_64()
    with open_raw(file.name)[0] as whole:
        while chunk := whole.read(1 << 18):
            digest.update(chunk)
    return digest.intdigest()
