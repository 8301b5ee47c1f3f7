"""From a recipe to the kernel calls that draw it."""

from __future__ import annotations

from headrace.vision.render.geometry import Axis, View
from headrace.vision.render.kernels.types import (
    COPY,
    FILL,
    MIX,
    NEAREST,
    RESAMPLE,
    TRANSPOSE,
    Levels,
    Pixels,
    Region,
)
from headrace.vision.render.program import Picture, Program
from headrace.vision.render.recipe import Canvas, Recipe


def render(recipe: Recipe, program: Program, out: Region, levels: Levels | None = None) -> None:
    source: Picture | Canvas | Region = recipe.source
    for view, steps in recipe.earlier:
        image = program.new(*view.size)
        _draw(view, source, program, image, None)
        for step in steps:
            image = step.apply(program, image)
        source = image
    _draw(recipe.view, source, program, out, levels)


def _draw(
    view: View, source: Picture | Canvas | Region, program: Program, out: Region, levels: Levels | None
) -> None:
    """A source that is a region is used up."""
    reduction = program.read(source, [view]) if isinstance(source, Picture) else 1
    is_plain = not (view.borders or view.adjustments or view.transposed or isinstance(source, Canvas))
    image = program.new(*view.size) if levels and not is_plain else out
    if picture := view.picture():
        inner = program.part(image, *view.within(view.borders)) if view.borders else image
        pixels = program.new(*picture.size) if view.adjustments else inner
        if isinstance(source, Canvas):
            _paint(picture, source, program, pixels)
        else:
            given = source.pixels if isinstance(source, Picture) else source
            _resample(picture, given, reduction, program, pixels, levels if is_plain else None)
        if view.adjustments:
            for adjustment in view.adjustments:
                adjustment.apply(program, pixels)
            _move(program, pixels, inner, None)
    if isinstance(source, tuple):
        program.free(source)
    for border in view.borders:
        (rows, columns), (height, width) = view.within([border]), view.size
        parts = (
            *((outside, slice(0, width)) for outside in (slice(0, rows.start), slice(rows.stop, height))),
            *((rows, outside) for outside in (slice(0, columns.start), slice(columns.stop, width))),
        )
        for part in (program.part(image, *each) for each in parts):
            if part[2] and part[3]:
                program.add(FILL, None, part, *border.colour)
    if image is not out:
        _move(program, image, out, levels)


def _move(program: Program, image: Region, out: Region, levels: Levels | None) -> None:
    program.add(COPY, image, out, 0, 0, *(levels.numbers if levels else ()))
    program.free(image)


def _resample(
    view: View,
    source: Region | Pixels | None,
    reduction: int,
    program: Program,
    out: Region,
    levels: Levels | None,
) -> None:
    (down, across), numbers = view.stored_axes, levels.numbers if levels else ()
    if view.transposed:
        stored = program.new(down.size, across.size)
        _resample(View(down, across, filter=view.filter), source, reduction, program, stored, None)
        program.add(TRANSPOSE, stored, out)
        program.free(stored)
    elif view.only_crops:
        program.add(COPY, source, out, down.low, across.low, *numbers)
    else:
        filter = NEAREST if down.untouched and across.untouched else view.filter
        program.add(
            RESAMPLE,
            source,
            out,
            *down.span(filter, reduction),
            *across.span(filter, reduction),
            filter,
            *numbers,
        )


def _paint(view: View, canvas: Canvas, program: Program, out: Region) -> None:
    """The canvas never exists: each tile is resampled once, straight to its part of the result."""
    program.add(FILL, None, out, *canvas.fill)
    for tile, top, left in canvas.tiles:
        height, width = tile.view.size
        rows, columns = (
            view.y.pixels_within([(top, top + height)]),
            view.x.pixels_within([(left, left + width)]),
        )
        if rows.start < rows.stop and columns.start < columns.stop:
            tile = tile.twin()
            _narrow(tile.view.y, view.y, top, rows)
            _narrow(tile.view.x, view.x, left, columns)
            tile.view.filter = tile.view.filter if view.y.untouched and view.x.untouched else view.filter
            tile.shrink_intermediates(only_canvases=True)
            render(tile, program, program.part(out, rows, columns))
    if canvas.overlay:
        other, weight = canvas.overlay
        _paint(view, other, program, image := program.new(*view.size))
        program.add(MIX, image, out, weight)
        program.free(image)


def _narrow(axis: Axis, outer: Axis, place: int, pixels: slice) -> None:
    """Make a tile's axis show what those pixels of the canvas's view do."""
    count, step = pixels.stop - pixels.start, outer.extent / outer.size
    first = outer.size - pixels.stop if outer.flipped else pixels.start
    axis.window(outer.start + first * step - place, count * step, count)
    axis.flipped ^= outer.flipped
