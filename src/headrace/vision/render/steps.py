"""What cannot be composed into a view, since it needs real pixels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from headrace.vision.render import matrices
from headrace.vision.render.kernels import types
from headrace.vision.render.kernels.types import BILINEAR, Region
from headrace.vision.render.program import Program


class Step(NamedTuple):
    """One kernel. Only a warp's result may have another `size`."""

    kernel: int
    numbers: tuple[float, ...]
    size: tuple[int, int] | None = None

    @property
    def is_scale_free(self) -> bool:
        """Whether it would do the same to a smaller image."""
        return self.kernel in (types.ADJUST, types.HSV)

    def apply(self, program: Program, image: Region) -> Region:
        if self.is_scale_free:
            program.add(self.kernel, None, image, *self.numbers)
            return image
        result = program.new(*(self.size or image[2:4]))
        program.add(self.kernel, image, result, *self.numbers)
        program.free(image)
        return result


@dataclass(frozen=True)
class Rotation:
    degrees: float  # counter-clockwise
    size = None
    is_scale_free = True

    def apply(self, program: Program, image: Region) -> Region:
        to_source = matrices.rotation(self.degrees, *image[2:4])
        return Step(types.WARP, (*to_source, BILINEAR, 0, 0, 0)).apply(program, image)
