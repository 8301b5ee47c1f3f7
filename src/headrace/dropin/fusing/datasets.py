"""A dataset's `__getitem__`, with its known transforms fused, or only timed."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from PIL import Image, ImageFile

from headrace.core.context import current
from headrace.dropin.fusing import findings, hooks
from headrace.dropin.fusing.deferred import Deferred, deferred, fits, is_unread
from headrace.dropin.fusing.proof import prove
from headrace.vision.decode.decoder import Decoder
from headrace.vision.pictures import Pictures
from headrace.vision.transforms.lazy import is_rgb, ordinary
from headrace.vision.transforms.names import library_of, name_of, title_of
from headrace.vision.transforms.runs import Run, apply, flattened

# How often each worker runs a run both ways.
_PROOFS = 8
_USES_IMAGE = "the dataset uses or keeps its image besides transforming it"


class _Visited(hooks.Visitor):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read, self._is_hooked = read, False

    def __call__(self, index: Any) -> Any:
        if not self._is_hooked:
            self._is_hooked = True
            self._hook()
        outer, hooks.active.visitor = hooks.active.visitor, self
        try:
            return self._read(index)
        finally:
            hooks.active.visitor = outer

    def _hook(self) -> None:
        hooks.hook_compositions()


class Timed(_Visited):
    def compose(self, composition: Any, value: Any, original: Callable[[], Any]) -> Any:
        return apply(list(flattened(composition)), value, _timed) if is_rgb(value) else original()


def _timed(run: Run, image: Image.Image, _: bool) -> Any:
    began = perf_counter()
    try:
        return run.original(image)
    finally:
        current().spent(findings.FUSIBLE, perf_counter() - began)


class Fused(_Visited):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        super().__init__(read)
        # Pillow has its own limit on pixels.
        self._decoder, self._is_stopped = Decoder(max_pixels=sys.maxsize), False
        self._proofs: Counter[tuple[type, ...]] = Counter()
        # The images of the present sample, and those of them that have been transformed.
        self._deferred: list[weakref.ref[Image.Image]] = []
        self._transformed: list[weakref.ref[Image.Image]] = []

    def __call__(self, index: Any) -> Any:
        if self._is_stopped:
            return self._read(index)
        self._deferred, self._transformed = [], []
        sample = super().__call__(index)
        if any(image() is not None for image in self._transformed):
            self._stop(_USES_IMAGE)
        for image in self._deferred:
            ordinary(image())
        return sample

    def _hook(self) -> None:
        hooks.hook_compositions()
        hooks.hook_pillow()

    def convert(self, file: ImageFile.ImageFile, original: Callable[[], Any]) -> Any:
        context = current()
        if self._is_stopped or not is_unread(file):
            return original()
        if not fits(file, context):
            context.found(findings.LEFT, "images too large for the budget to spare their decoding")
            return original()
        image = deferred(file, original)
        self._deferred.append(weakref.ref(image))
        return image

    def compose(self, composition: Any, value: Any, original: Callable[[], Any]) -> Any:
        if is_rgb(value) and is_unread(value):
            value = value.convert("RGB")
        if self._is_stopped or not isinstance(value, Deferred):
            what = "an image that was used or changed" if is_rgb(value) else "no RGB Pillow image"
            if not self._is_stopped:
                current().found(findings.LEFT, f"a composition that is given {what}")
            return original()
        return apply(list(flattened(composition)), value, self._fuse, _leave)

    def _fuse(self, run: Run, image: Image.Image, _: bool) -> Any:
        if self._is_stopped:
            return run.original(ordinary(image))
        context, given = current(), image
        pictures = Pictures(self._decoder, True, False, False, context)
        if isinstance(image, Deferred):
            image.on_use(partial(self._stop, _USES_IMAGE))
            self._transformed.append(weakref.ref(image))
            given = image.recorded(pictures)
        if self._proofs[key := tuple(map(type, run.transforms))] >= _PROOFS:
            return run.fused(given, pictures)
        self._proofs[key] += 1
        proof = prove(
            run, partial(run.fused, given, pictures), image.make() if isinstance(image, Deferred) else image
        )
        if proof.fault:
            self._stop(f"{run.title} {proof.fault}")
        else:
            context.found(findings.FUSED, run.title, proof.difference)
        return proof.original

    def _stop(self, why: str) -> None:
        self._is_stopped = True
        current().found(findings.STOPPED, why)
        current().notice(f"went back to the original transforms, since {why}.")


def _leave(transform: Any, value: Any) -> None:
    kind = type(transform)
    if name_of(transform):
        why = "which headrace does not fuse" + ("" if is_rgb(value) else " at that place")
    elif library_of(kind):
        why = "which has been patched"
    else:
        why = "which is a subclass" if any(map(library_of, kind.__mro__)) else "which is your own"
    current().found(findings.LEFT, f"{title_of(transform)}, {why}")
