"""Decodes one image in full, and says what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import xxhash
from PIL import Image

from headrace.check.mask_files import check_class_ids
from headrace.check.probes import Facts
from headrace.check.shape_probe import check_key_points, check_masks
from headrace.core.context import current
from headrace.io import paths
from headrace.io.opening import open_raw
from headrace.plan.examples import Examples
from headrace.plan.nodes import Data
from headrace.vision.decode.decoder import Decoder
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.formats import Header, header_of
from headrace.vision.targets.frames import UnknownFrame, WrongSize, boxes_are_upright


class ImageProbe:
    def __init__(self, records: Any, **keywords: Any) -> None:
        """The keywords are `Load`'s."""
        self._decoder = Decoder(**keywords).in_set(
            getattr(records, "examples", None) or Examples(Data(records))
        )
        self._mask_classes = getattr(records, "mask_classes", 0)

    def __call__(self, record: Mapping[str, Any], facts: Facts) -> None:
        context = current()
        with closing(Encoded(record["path"], record.get("bytes"))) as file:
            source = self._decoder.open(file)
            header = header_of(source)
            outcome = self._decoder.try_whole(source, context)
        self._decoder.require_known_depth(outcome, file.name, context)
        facts.scratch = source.buffer_bytes(1) + source.unseen_bytes()
        facts.measures, facts.digest = header.upright, _digest_of(file)
        _find_oddities(record, header, facts)
        if "mask" in record:
            check_class_ids(record["mask"], header, self._mask_classes, facts)
        if "masks" in record:
            check_masks(record, header, facts)
        if "keypoints" in record:
            check_key_points(record, facts)


def _find_oddities(record: Mapping[str, Any], header: Header, facts: Facts) -> None:
    path = record["path"]
    named = _image_format_by_suffix(paths.suffix(path))
    if named and named != header.format.replace("MPO", "JPEG"):
        facts.problems.append(("misnamed file", f"{path} is really {header.format}"))
    if header.mode != "RGB":
        facts.problems.append(("odd mode", f"{path} has mode {header.mode}"))
    if header.orientation != 1:
        facts.problems.append(("EXIF rotation", f"{path} has orientation {header.orientation}"))
    try:
        boxes_are_upright(record, header.stored, header.orientation)
    except (WrongSize, UnknownFrame) as error:
        facts.problems.append(("wrong size" if isinstance(error, WrongSize) else "bad record", str(error)))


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
