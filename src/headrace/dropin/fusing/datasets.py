"""A dataset's `__getitem__`, with its known transforms fused, or only timed."""

from __future__ import annotations

import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from PIL import Image, ImageFile

from headrace.core.context import current
from headrace.dropin.fusing import findings, hooks
from headrace.dropin.fusing.deferred import Deferred, deferred, fits, is_unread
from headrace.dropin.fusing.proof import Proof
from headrace.vision.decode.decoder import Decoder
from headrace.vision.pictures import Pictures
from headrace.vision.transforms.names import library_of, name_of, title_of
from headrace.vision.transforms.recorded import Recorded
from headrace.vision.transforms.runs import Run, apply, flattened, is_rgb

_USES_IMAGE = "the dataset uses or keeps its image besides transforming it"


class _Visited(hooks.Visitor):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read, self._is_hooked = read, False
        # What `convert` has given for the present sample.
        self._converted: list[weakref.ref[Image.Image]] = []

    def __call__(self, index: Any) -> Any:
        if not self._is_hooked:
            self._is_hooked = True
            hooks.install()
        outer, hooks.active.visitor, self._converted = hooks.active.visitor, self, []
        try:
            return self._read(index)
        finally:
            hooks.active.visitor = outer


class Timed(_Visited):
    def convert(self, file: ImageFile.ImageFile, original: Callable[[], Any]) -> Any:
        was_unread, image = is_unread(file), original()
        if was_unread:
            self._converted.append(weakref.ref(image))
        return image

    def compose(self, composition: Any, value: Any, original: Callable[[], Any]) -> Any:
        is_fusible = is_rgb(value) and (is_unread(value) or any(each() is value for each in self._converted))
        return apply(list(flattened(composition)), value, _timed) if is_fusible else original()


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
        self._decoder = Decoder(max_pixels=sys.maxsize)
        self._proofs: defaultdict[tuple[type, ...], Proof] = defaultdict(Proof)
        self._transformed: list[weakref.ref[Image.Image]] = []
        # Why it has gone back to the original, if it has.
        self._stopped = ""

    def __call__(self, index: Any) -> Any:
        if self._stopped:
            return self._read(index)
        self._transformed = []
        try:
            sample = super().__call__(index)
            if any(image() is not None for image in self._transformed):
                self._stop(_USES_IMAGE)
            for core in filter(None, (Deferred.of(image()) for image in self._converted)):
                core.decode()
            return sample
        finally:
            if self._stopped:
                current().found(findings.STOPPED, self._stopped)
                current().notice(f"went back to the original transforms, since {self._stopped}.")

    def convert(self, file: ImageFile.ImageFile, original: Callable[[], Any]) -> Any:
        context = current()
        if self._stopped or not is_unread(file):
            return original()
        if not fits(file, context):
            context.found(findings.LEFT, "images too large for the budget to spare their decoding")
            return original()
        image = deferred(file, original)
        self._converted.append(weakref.ref(image))
        return image

    def compose(self, composition: Any, value: Any, original: Callable[[], Any]) -> Any:
        if self._stopped:
            return original()
        if Deferred.of(value) or (is_rgb(value) and is_unread(value)):
            return apply(list(flattened(composition)), value, self._fuse, _leave)
        what = "an image that was used or changed" if is_rgb(value) else "no single RGB Pillow image"
        current().found(findings.LEFT, f"a composition that is given {what}")
        return original()

    def _fuse(self, run: Run, image: Image.Image, _: bool) -> Any:
        if self._stopped:
            return run.original(image)
        pictures = Pictures(self._decoder, True, False, False, current())
        source = image.convert("RGB") if is_unread(image) else image
        core, proof = Deferred.of(source), self._proofs[tuple(map(type, run.transforms))]
        start = core.recorded(pictures, source) if core else Recorded.of(source, pictures)
        if proof.is_complete:
            result = run.fused(image, start, pictures)
        else:
            given = core.decoded() if core else source
            result = proof.add(run, lambda: run.form.value(run.record(start, pictures)), given)
            result = image if result is given else result
            if proof.fault:
                self._stop(f"{run.title} {proof.fault}")
            else:
                current().found(findings.FUSED, run.title, proof.largest)
        if core and result is not image:
            core.on_use = partial(self._stop, _USES_IMAGE)
            self._transformed.append(weakref.ref(source))
        return result

    def _stop(self, why: str) -> None:
        self._stopped = self._stopped or why


def _leave(transform: Any, value: Any) -> None:
    kind = type(transform)
    if name_of(transform):
        why = "which headrace does not fuse" + ("" if is_rgb(value) else " at that place")
    elif library_of(kind):
        why = "which has been patched"
    else:
        why = "which is a subclass" if any(map(library_of, kind.__mro__)) else "which is your own"
    current().found(findings.LEFT, f"{title_of(transform)}, {why}")
