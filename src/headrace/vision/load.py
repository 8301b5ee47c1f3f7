"""`Load`: from a record to its image, in one pass."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any, Literal

import numpy as np
from PIL import Image

from headrace.core import tracing
from headrace.core.context import Context, current
from headrace.core.described import Described
from headrace.core.errors import one_of
from headrace.core.keys import Draws
from headrace.core.protocols import Group, Partners, Stage
from headrace.plan.stages import function_name
from headrace.vision.decode.cache_1 import decodes_otherwise
from headrace.vision.decode.conversion import WHITE
from headrace.vision.decode.decoder import MAX_PIXELS, Decoder
from headrace.vision.native.many import NativeLoad
from headrace.vision.ops.basic import Op
from headrace.vision.ops.chain import ImageFunction, OnPillow, all_of
from headrace.vision.ops.detection import Letterbox
from headrace.vision.ops.final import Normalize
from headrace.vision.ops.joining import Blend
from headrace.vision.pictures import Pictures
from headrace.vision.planning import Planner
from headrace.vision.render.kernels.fallback import RGB
from headrace.vision.render.program import Program
from headrace.vision.render.recipe import Recipe
from headrace.vision.targets.annotations import Annotations, Choices, has_targets
from headrace.vision.targets.boxes import outdated_in_cache_1
from headrace.vision.targets.movement import watching_for_movement


class Load(Described, Stage):
    """Reads a record's `image`, `bytes` or `path`, applies `ops`, and sets `image`.

    The result is upright uint8 HWC RGB, or float32 CHW if the last op is `Normalize`. Any function of
    a uint8 image may stand between the ops. `full_decode` forbids decoding at reduced scale, and a
    file of more than `max_pixels` is refused before it is decoded. Transparent parts get the `background`,
    unless that is None. `bits` says how many are in use in 16-bit files that do not say so themselves.
    `channels="keep"` leaves an image its own bands and type instead, and `exif=False` leaves it as stored.

    A record's `boxes`, `mask`, `masks` and `keypoints` follow the pixels, with the sources' per-box fields
    and those that `box_fields` names. For records of your own, `upright_boxes` says whether they were drawn
    after EXIF rotation, and `flip_order` gives each key point's mirror partner. Where no image shows, a
    `mask` has `mask_fill`, or else 255. Records with any of these, and all if `invertible`, gain what
    `vision.to_original` needs.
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
        channels: Literal["rgb", "keep"] = "rgb",
        exif: bool = True,
        box_fields: Sequence[str] | None = None,
        upright_boxes: bool | None = None,
        flip_order: Sequence[int] | None = None,
        mask_fill: float | None = None,
        invertible: bool = False,
    ) -> None:
        one_of("channels", channels, ("rgb", "keep"))
        if channels == "keep" and (bits is not None or background != WHITE):
            raise ValueError('channels="keep" changes no value, so it takes no bits= or background=')
        self._decoder = Decoder(background, bits, max_pixels)
        self._planner = planner = Planner(ops, full_decode, self._decoder.max_pixels)
        self._reading, every = (full_decode, channels == "keep", exif), list(all_of(ops))
        fields = (box_fields,) if isinstance(box_fields, str) else box_fields
        self._choices = Choices(
            fields, upright_boxes, flip_order, any(isinstance(op, Blend) for op in every), mask_fill
        )
        self._invertible = invertible or (
            any(isinstance(op, Letterbox) for op in every) and not planner.views
        )
        self._colour_ops = [type(op).__name__ for op in every if op.needs_rgb]
        self.is_random, self.partners = any(op.is_random for op in every), planner.partners
        # What `show` undoes.
        levels = [planner.levels(chain) for chain in planner.views or [planner.first] if channels == "rgb"]
        self.levels = levels[0] if levels else None
        if channels == "keep" and any(isinstance(op, Normalize) and op.on_device for op in every):
            raise ValueError(
                'Normalize(on_device=True) is for 8-bit RGB, so it cannot go with channels="keep"'
            )
        self.remainder = planner.finishing()
        # Both by whether the remainder is left undone.
        self._planners = [planner]
        if self.remainder:
            self._planners.append(Planner(ops, full_decode, self._decoder.max_pixels, leaves_floats=True))
        self._natives = [
            NativeLoad(each, self.is_random, self._decoder.max_pixels, full_decode, exif)
            for each in self._planners
        ]
        is_plain = channels == "rgb" and not (planner.first.functions or self.partners or self._invertible)
        self.runs_many = is_plain and NativeLoad.is_available

    def run_many(self, samples: list[Any], group: Group) -> list[Any]:
        return self._natives[self._leaves_floats(group.context)].run(samples, group)

    def wrapped(self) -> Sequence[Any]:
        return self._planner.first.functions

    def in_set(self, examples: Callable[[], Iterable[Any]]) -> Load:
        load = copy.copy(self)
        load._decoder = self._decoder.in_set(examples)
        return load

    def outdates_cache_1(self, record: Mapping[str, Any]) -> bool:
        if any(isinstance(function, OnPillow) for function in self.wrapped()):
            return True
        if isinstance(record, Mapping) and has_targets(
            {n: record[n] for n in ("mask", "masks", "keypoints") if n in record}
        ):
            return True
        if outdated_in_cache_1(record, self._choices.box_fields):
            return True
        return decodes_otherwise(record, self._decoder, self._choices.upright_boxes, current())

    def __call__(self, sample: Any) -> dict[str, Any]:
        if self.partners and (not isinstance(sample, Sequence) or isinstance(sample, (str, bytes))):
            raise TypeError(
                f"this Load needs {self.partners + 1} records: .map() it, or pass it a list of as many"
            )
        result = self._load(sample if self.partners else (sample,), current())
        return (
            self(sample) if self.partners and isinstance(sample, Partners) and not sample.held() else result
        )

    def _leaves_floats(self, context: Context) -> bool:
        return self.remainder is not None and context.leaves_remainder(self)

    def _load(self, samples: Sequence[Any], context: Context) -> dict[str, Any]:
        record, pictures, numbers = (
            record_of(samples[0]),
            Pictures(self._decoder, *self._reading, context),
            itertools.count(),
        )

        def start() -> Recipe:
            own = record_of(samples[number]) if (number := next(numbers)) else record
            if tracing.is_on() and (number or "path" in own):
                tracing.open_line(
                    f"{f'partner {number}' if number else 'file'}: {own.get('path', 'an image')}", always=True
                )
            return self._started(own, pictures, context)

        with pictures.files:
            image, annotations, fields = self._run_pass(0, start, pictures, context)
        for number, function in enumerate(self._planner.first.functions, 1):
            began, name = perf_counter(), function_name(function)
            check = watching_for_movement(image, not annotations.is_empty) if annotations else None
            pictures.start_again()
            picture = pictures.of_pixels(function(image), f"the result of {name}")
            if check:
                check(picture.source, name, context)
            context.spent(name, perf_counter() - began)
            image, annotations, fields = self._run_pass(
                number, partial(Recipe, picture, annotations), pictures, context
            )
        for name in ("bytes",) * ("image" not in record) + ("upright_boxes",) * bool(annotations):
            record.pop(name, None)
        return record | fields | {"image": image}

    def _started(self, record: dict[str, Any], pictures: Pictures, context: Context) -> Recipe:
        picture = pictures.open(record)
        if not (self._invertible or has_targets(record)):
            return Recipe(picture)
        if self._planner.views:
            raise context.fatal(ValueError("boxes, masks and key points cannot follow Views: leave them out"))
        annotations = Annotations(record, self._choices, context)
        annotations.start(*pictures.as_stored(picture))
        return Recipe(picture, annotations)

    def _run_pass(
        self, number: int, start: Callable[[], Recipe], pictures: Pictures, context: Context
    ) -> tuple[Any, Annotations | None, dict[str, Any]]:
        """The image, and after the last pass the fields that have followed it."""
        planner = self._planners[self._leaves_floats(context)]
        draws = context.draws() if self.is_random else Draws(0)
        recipes = planner.recipes(number, start, draws)
        if self._colour_ops and pictures.pixel != RGB:
            raise context.fatal(
                TypeError(f"{self._colour_ops[0]} needs 8-bit RGB, but the image is {pictures.pixel}")
            )
        results = planner.results(number, recipes, partial(context.output, self), pictures.pixel)
        annotations, size = recipes[0].boxes, recipes[0].view.size
        is_last = annotations and number == len(planner.first.functions)
        programs: list[Program] = []

        def make_program() -> Program:
            programs.append(planner.program(number, recipes, results, copy.copy(draws), pictures.pixel))
            return programs[-1]

        fields = pictures.draw(
            make_program,
            results,
            annotations.mask_bytes(size) if annotations and is_last else 0,
            partial(annotations.fields, size) if annotations and is_last else dict,
        )
        fields |= planner.fields_left(programs[-1].erasures_left)
        return tuple(results) if planner.views else results[0], annotations, fields


def record_of(sample: Any) -> dict[str, Any]:
    if isinstance(sample, Mapping):
        if not ("path" in sample or "bytes" in sample or "image" in sample):
            raise KeyError(f"Load needs 'path', 'bytes' or 'image', but the record has {list(sample)}")
        return dict(sample)
    if isinstance(sample, (str, os.PathLike)):
        return {"path": os.fspath(sample)}
    if isinstance(sample, (bytes, bytearray, memoryview, np.ndarray, Image.Image)):
        return {"image" if isinstance(sample, (np.ndarray, Image.Image)) else "bytes": sample}
    raise TypeError(
        f"Load takes a path, bytes, an image, or a dict with 'path', 'bytes' or 'image', not {type(sample)}"
    )
