"""A list of ops, checked and sorted into the parts that `Load` runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from PIL import Image

from headrace.core.transforms import ignores_arrays
from headrace.vision.ops.basic import Op
from headrace.vision.ops.choice import partners_of
from headrace.vision.ops.final import Erase, Normalize, Views
from headrace.vision.render.kernels.types import Pixels

ImageFunction = Callable[[Pixels], Any]


class Chain:
    """The ops of one result. The user's functions need real pixels, so they cut the ops into passes."""

    def __init__(self, ops: Sequence[Op | ImageFunction]) -> None:
        self.passes: list[list[Op]] = [[]]
        self.functions: list[ImageFunction] = []
        self.normalize: Normalize | None = None
        self.erasures: list[Erase] = []
        for op in ops:
            if isinstance(op, Erase):
                if not self.normalize:
                    raise ValueError("Erase works on normalised values, so it goes after Normalize")
                self.erasures.append(op)
            elif self.normalize:
                raise ValueError(
                    "Normalize must be Load's last op, but for Erase: the others work on uint8 images"
                )
            elif isinstance(op, Views):
                raise ValueError("Views must be Load's last op, and cannot hold another")
            elif isinstance(op, Normalize):
                self.normalize = op
            elif isinstance(op, Op):
                self.passes[-1].append(op)
            elif isinstance(op, type) or not callable(op):
                raise TypeError(f"Load takes ops such as Flip() and functions of an image, not {op!r}")
            else:
                self.functions.append(OnPillow(op) if ignores_arrays(op) else op)
                self.passes.append([])
        if any(map(partners_of, self.passes[1:])):
            raise ValueError("Mosaic and Blend must come before any function in Load")


def all_of(ops: Sequence[Any]) -> Iterator[Op]:
    """With those that they hold."""
    for op in ops:
        if isinstance(op, Op):
            yield op
            yield from all_of(op.inner)


class OnPillow:
    """A transform that ignores arrays acts on a Pillow image."""

    def __init__(self, func: Callable[[Any], Any]) -> None:
        self.func = func

    def __call__(self, image: Pixels) -> Any:
        return self.func(Image.fromarray(image))
