"""From a `Load`'s ops and one sample's draws to recipes, and from those to a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core import tracing
from headrace.core.keys import Draws
from headrace.core.nest import Path
from headrace.vision.on_device import ERASED, Finishing, FloatWork, erased_field
from headrace.vision.ops.basic import Op
from headrace.vision.ops.chain import Chain, ImageFunction
from headrace.vision.ops.choice import partners_of
from headrace.vision.ops.final import Views
from headrace.vision.render.drawing import render
from headrace.vision.render.kernels.fallback import RGB
from headrace.vision.render.kernels.types import ERASE, Levels
from headrace.vision.render.program import Picture, Program
from headrace.vision.render.recipe import Recipe

# Gives room for a field of the result, by its path, shape and dtype.
Room = Callable[[Path, tuple[int, ...], Any], NDArray[Any]]


class Planner:
    def __init__(
        self,
        ops: Sequence[Op | ImageFunction],
        full_decode: bool,
        max_pixels: int,
        leaves_floats: bool = False,
    ) -> None:
        """With `leaves_floats`, a result whose `Normalize` is for the device stays uint8."""
        self.leaves_floats = leaves_floats
        views = ops[-1] if ops and isinstance(ops[-1], Views) else None
        self.first = Chain(ops[:-1] if views else ops)
        self.views = [Chain(view) for view in views.views] if views else []
        self.partners = partners_of(self.first.passes[0])
        if views and (self.first.functions or self.first.normalize or self.partners):
            raise ValueError("no function, Normalize, Mosaic or Blend can stand before Views")
        if any(partners_of(view.passes[0]) for view in self.views):
            raise ValueError("Mosaic and Blend cannot stand in Views")
        self._full_decode, self._max_pixels = full_decode, max_pixels
        self._levels: dict[tuple[int, Any], Levels] = {}

    def recipes(self, number: int, start: Callable[[], Recipe], draws: Draws) -> list[Recipe]:
        """Those of one pass: one, or one for each view. `start` gives the next image's."""
        recipe = _planned(self.first.passes[number], start, draws)
        recipes = [_planned(view.passes[0], recipe.twin, draws) for view in self.views] or [recipe]
        for recipe in recipes:
            recipe.shrink_intermediates(only_canvases=self._full_decode)
            if (size := recipe.view.size)[0] * size[1] > self._max_pixels:
                raise ValueError(f"the ops would make this image {size[1]}x{size[0]}, past max_pixels")
        return recipes

    def results(
        self, number: int, recipes: list[Recipe], room: Room, pixel: np.dtype[Any] = RGB
    ) -> list[NDArray[Any]]:
        """Room for each recipe's pixels."""
        results = []
        for view, recipe in enumerate(recipes):
            path, size = ("image", view) if self.views else ("image",), recipe.view.size
            if number < len(self.first.functions):
                results.append(np.empty(size, pixel))
            elif self._writes_floats(self.views[view] if self.views else self.first):
                results.append(room(path, (*pixel.shape, *size), np.float32))
            else:
                results.append(room(path, (*size, *pixel.shape), pixel.base))
        return results

    def program(
        self,
        number: int,
        recipes: list[Recipe],
        results: list[NDArray[Any]],
        draws: Draws,
        pixel: np.dtype[Any] = RGB,
    ) -> Program:
        program, is_last = Program(pixel.itemsize), number == len(self.first.functions)
        if self.views:
            assert isinstance(recipes[0].source, Picture)
            program.read(recipes[0].source, [recipe.first_view for recipe in recipes])
        for chain, recipe, result in zip(self.views or [self.first], recipes, results, strict=True):
            out = program.result(result, recipe.view.size)
            render(recipe, program, out, self.levels(chain, pixel) if is_last else None)
            for erase in chain.erasures if is_last else ():
                recipe.log = tracing.open_line("Erase")
                numbers = erase.numbers(recipe, draws)
                if not self._writes_floats(chain):
                    program.erasures_left.append(numbers)
                elif numbers:
                    program.add(ERASE, None, out, *numbers)
        return program

    def fields_left(self, erasures: Sequence[Sequence[float]] = ()) -> dict[str, Any]:
        """What a sample takes along to the device, given its program's `erasures_left`."""
        return {ERASED: erased_field(erasures)} if self.leaves_floats else {}

    def finishing(self) -> Finishing | None:
        """What would be left to the device."""
        views = tuple(
            FloatWork(chain.normalize.levels_for(RGB), tuple(erase.filling for erase in chain.erasures))
            if chain.normalize and chain.normalize.on_device
            else None
            for chain in self.views or [self.first]
        )
        return Finishing(views) if any(views) else None

    def levels(self, chain: Chain, pixel: np.dtype[Any] = RGB) -> Levels | None:
        if not (chain.normalize and self._writes_floats(chain)):
            return None
        if (key := (self.views.index(chain) if self.views else 0, pixel)) not in self._levels:
            self._levels[key] = chain.normalize.levels_for(pixel)
        return self._levels[key]

    def _writes_floats(self, chain: Chain) -> bool:
        return chain.normalize is not None and not (self.leaves_floats and chain.normalize.on_device)


def _planned(ops: Sequence[Op], start: Callable[[], Recipe], draws: Draws) -> Recipe:
    recipe = start()
    for number, op in enumerate(ops):
        if op.partners:
            recipe.another = partial(_planned, ops[:number], start, draws)
        recipe.log = tracing.open_line(type(op).__name__)
        op.plan(recipe, draws)
    return recipe
