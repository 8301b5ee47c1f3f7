"""`Load`: from a record to its image, in one pass."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.core.context import Context, current
from headrace.core.described import Described
from headrace.core.keys import Draws
from headrace.core.protocols import Group, Stage
from headrace.core.transforms import ignores_arrays
from headrace.io import watching
from headrace.plan.stages import function_name
from headrace.vision.decode.cache_1 import decodes_otherwise
from headrace.vision.decode.conversion import WHITE
from headrace.vision.decode.decoder import MAX_PIXELS, Decoder
from headrace.vision.decode.files import encoded_in
from headrace.vision.decode.jpeg import Jpeg, UnusualJpeg
from headrace.vision.decode.pillow import PillowImage
from headrace.vision.native.many import NativeLoad
from headrace.vision.ops.basic import Normalize, Op
from headrace.vision.ops.detection import Letterbox
from headrace.vision.render.drawing import Source
from headrace.vision.render.geometry import View
from headrace.vision.render.kernels.types import Levels, Pixels
from headrace.vision.render.recipe import Recipe
from headrace.vision.targets.boxes import Boxes, outdated_in_cache_1

ImageFunction = Callable[[Pixels], Any]


class Load(Described, Stage):
    """Reads a record's `image`, `bytes` or `path`, applies `ops`, and sets `image`.

    The result is upright uint8 HWC RGB, or float32 CHW if the last op is `Normalize`. Any function of
    a uint8 image may stand between the ops. `full_decode` forbids decoding at reduced scale, and a
    file of more than `max_pixels` is refused before it is decoded. Transparent parts get the `background`,
    unless that is None. `bits` says how many are in use in 16-bit files that do not say so themselves.

    A record's `boxes` follow the pixels, with the sources' per-box fields and those that `box_fields` names.
    For records of your own, `upright_boxes` says whether they were drawn after EXIF rotation.
    Records with boxes, and all if `invertible`, gain what `vision.to_original` needs.
    """

    is_built_in = True
    only_reads = "image"

    def __init__(
        self,
        *ops: Op | ImageFunction,
        full_decode: bool = False,
        max_pixels: int = MAX_PIXELS,
        background: int | str | Sequence[int] | None = WHITE,
        bits: int | None = None,
        box_fields: Sequence[str] | None = None,
        upright_boxes: bool | None = None,
        invertible: bool = False,
    ) -> None:
        self._full_decode = full_decode
        self._decoder = Decoder(background, bits, max_pixels)
        self.levels = ops[-1].levels if ops and isinstance(ops[-1], Normalize) else None
        self._box_fields = (box_fields,) if isinstance(box_fields, str) else box_fields
        self._upright_boxes = upright_boxes
        self.is_random = any(isinstance(op, Op) and op.is_random for op in ops)
        self._invertible = invertible or any(isinstance(op, Letterbox) for op in ops)
        # The user's functions need real pixels, so they cut the ops into passes.
        self._passes: list[list[Op]] = [[]]
        self._functions: list[ImageFunction] = []
        for op in ops[:-1] if self.levels else ops:
            if isinstance(op, Normalize):
                raise ValueError("Normalize must be Load's last op: the others work on uint8 images")
            if isinstance(op, Op):
                self._passes[-1].append(op)
            elif isinstance(op, type) or not callable(op):
                raise TypeError(f"Load takes ops such as Flip() and functions of an image, not {op!r}")
            else:
                self._functions.append(_OnPillow(op) if ignores_arrays(op) else op)
                self._passes.append([])
        self._native = NativeLoad.of(self._passes[0], self.levels, self._decoder.max_pixels, full_decode)
        self.runs_many = bool(self._native) and not (self._functions or self._invertible)

    def run_many(self, samples: list[Any], group: Group) -> list[Any]:
        assert self._native
        return self._native.run(samples, group)

    def wrapped(self) -> Sequence[Any]:
        return self._functions

    def in_set(self, examples: Callable[[], Iterable[Any]]) -> Load:
        load = copy.copy(self)
        load._decoder = self._decoder.in_set(examples)
        return load

    def outdates_cache_1(self, record: Mapping[str, Any]) -> bool:
        if any(isinstance(function, _OnPillow) for function in self._functions):
            return True
        if outdated_in_cache_1(record, self._box_fields):
            return True
        return decodes_otherwise(record, self._decoder, self._upright_boxes, current())

    def __call__(self, sample: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
        record = self._record(sample)
        context, boxes = current(), None
        if self._invertible or "boxes" in record or "to_original" in record:
            boxes = Boxes(record, self._box_fields, self._upright_boxes, context)
            record.pop("upright_boxes", None)
        if "image" in record:
            image = self._redraw(
                self._as_pixels(record["image"], "the record's image", context), 0, boxes, context
            )
        else:
            image = self._read(record, boxes, context)
        for number, function in enumerate(self._functions, 1):
            began, name = perf_counter(), function_name(function)
            if boxes:
                boxes.before_function(image)
            image = self._as_pixels(function(image), f"the result of {name}", context)
            if boxes:
                boxes.after_function(image, name)
            context.spent(name, perf_counter() - began)
            image = self._redraw(image, number, boxes, context)
        if boxes:
            record |= boxes.fields(image.shape[1:] if self.levels else image.shape[:2])
        record["image"] = image
        return record

    def _record(self, sample: Any) -> dict[str, Any]:
        if not isinstance(sample, Mapping):
            if isinstance(sample, (str, os.PathLike)):
                return {"path": os.fspath(sample)}
            raise TypeError(
                f"Load takes a path, or a dict with 'path', 'bytes' or 'image', not {type(sample)}"
            )
        if not ("path" in sample or "bytes" in sample or "image" in sample):
            raise KeyError(f"Load needs 'path', 'bytes' or 'image', but the record has {list(sample)}")
        return dict(sample)

    def _read(self, record: dict[str, Any], boxes: Boxes | None, context: Context) -> NDArray[Any]:
        began = perf_counter()
        if record.get("bytes") is None:
            watching.opens(record["path"])
        if (file := encoded_in(record)) is None:
            raise TypeError(f"the record's 'path' is {type(record['path']).__name__}, and no path")
        record.pop("bytes", None)
        try:
            source = self._decoder.open(file)
            context.spent("read", perf_counter() - began)
            recipe = self._plan(0, (source.height, source.width), source.orientation, boxes, context)
            out, levels = self._output(recipe, 0, context)
            try:
                self._decode(source, recipe, out, levels, context)
            except UnusualJpeg:
                self._decode(PillowImage(file), recipe, out, levels, context)
            return out
        finally:
            file.close()

    def _decode(
        self,
        source: Jpeg | PillowImage,
        recipe: Recipe,
        out: NDArray[Any],
        levels: Levels | None,
        context: Context,
    ) -> None:
        view = recipe.first_view
        reduction = view.allowed_reduction() if source.can_reduce and not self._full_decode else 1
        area = view.area_read(reduction)
        size = source.buffer_bytes(reduction)
        unseen = source.unseen_bytes() + recipe.scratch_bytes(size // 3)
        with context.scratch(size, unseen, _own_bytes(out)) as buffer:
            began = perf_counter()
            pixels, outcome = self._decoder.decode(source, buffer, reduction, area, context)
            decoded = perf_counter()
            recipe.render(pixels, out, levels)
            context.spent("decode", decoded - began)
            context.spent("transform", perf_counter() - decoded)
        self._decoder.require_known_depth(outcome, source.file.name, context)

    def _redraw(self, image: Pixels, number: int, boxes: Boxes | None, context: Context) -> NDArray[Any]:
        """Apply pass `number` to pixels that may be someone else's."""
        height, width = image.shape[:2]
        recipe = self._plan(number, (height, width), 1, boxes, context)
        out, levels = self._output(recipe, number, context)
        unseen, kept = recipe.scratch_bytes(height * width), _own_bytes(out)
        with context.scratch(0, unseen, kept) if unseen or kept else nullcontext():
            began = perf_counter()
            recipe.render(Source(image), out, levels)
            context.spent("transform", perf_counter() - began)
        return out

    def _plan(
        self,
        number: int,
        size: tuple[int, int],
        orientation: int,
        boxes: Boxes | None,
        context: Context,
    ) -> Recipe:
        recipe = Recipe(View.of(*size, orientation), boxes)
        draws = context.draws() if self.is_random else Draws(0)
        if boxes and number == 0:
            boxes.start(size, recipe.view)
        for op in self._passes[number]:
            op.plan(recipe, draws)
        recipe.shrink_intermediates(only_canvases=self._full_decode)
        return recipe

    def _output(self, recipe: Recipe, number: int, context: Context) -> tuple[NDArray[Any], Levels | None]:
        size = recipe.view.size
        if size[0] * size[1] > self._decoder.max_pixels:
            raise ValueError(f"the ops would make this image {size[1]}x{size[0]}, past max_pixels")
        if number < len(self._functions):
            return np.empty((*size, 3), np.uint8), None
        if self.levels:
            return context.output(self, "image", (3, *size), np.float32), self.levels
        return context.output(self, "image", (*size, 3), np.uint8), None

    def _as_pixels(self, image: Any, subject: str, context: Context) -> Pixels:
        if isinstance(image, Image.Image):
            return self._decoder.converted(image, subject, context)
        if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size:
            if image.shape[2:] == (3,) and image.flags.c_contiguous:
                return image
            channels = image[..., None] if image.ndim == 2 else image
            if channels.ndim == 3 and channels.shape[2] in (1, 3):
                return np.ascontiguousarray(np.broadcast_to(channels, (*channels.shape[:2], 3)))
        found = (
            f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        )
        raise TypeError(f"{subject} is {found}, but Load works on uint8 arrays of shape (height, width, 3)")


class _OnPillow:
    """A transform that ignores arrays acts on a Pillow image."""

    def __init__(self, func: Callable[[Any], Any]) -> None:
        self.func = func

    def __call__(self, image: Pixels) -> Any:
        return self.func(Image.fromarray(image))


def _own_bytes(out: NDArray[Any]) -> int:
    """A row of the batch is counted already."""
    return out.nbytes if out.base is None else 0
