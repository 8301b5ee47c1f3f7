"""A picture of memory over a step."""

from __future__ import annotations

import importlib.util
import itertools
import os
from pathlib import Path

import numpy as np

from headrace.core.sizes import GiB, MiB, format_size
from headrace.device.predict.timeline import UPDATE, Kind, Timeline

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#56B4E9", "#009E73", "#E69F00", "#CC79A7")


def check_path(path: str | os.PathLike[str]) -> None:
    """Whatever would keep a plot from being written there."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("a plot needs matplotlib: pip install matplotlib")
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"a plot's file must end in .png, .svg, .pdf or .jpg, not {str(path)!r}")
    if not Path(path).parent.is_dir():
        raise FileNotFoundError(f"there is no folder {str(Path(path).parent)!r} for the plot")


def draw(timeline: Timeline, batch_size: int, memory: int | None, path: str | os.PathLike[str]) -> None:
    check_path(path)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.5), dpi=120, layout="constrained")
    axes = figure.subplots()
    unit, unit_name = (GiB, "GiB") if timeline.peak >= GiB else (MiB, "MiB")
    # Each phase has a fixed width, or the update's thousands of small operations would fill the picture.
    starts: list[float] = []
    middles, edge = {}, 0.0
    for phase, run in itertools.groupby(moment.phase for moment in timeline.moments):
        width = 0.3 if phase == UPDATE else 1.0
        starts.extend(np.linspace(edge, edge + width, len(list(run)), endpoint=False))
        middles[phase] = edge + width / 2
        edge += width
        axes.axvline(edge, color="0.5", linewidth=0.6)
    levels = np.concatenate([timeline.levels, timeline.levels[-1:]]) / unit
    labels = [kind.name.lower() for kind in Kind]
    axes.stackplot([*starts, edge], levels.T, labels=labels, colors=_COLOURS, step="post")
    axes.plot(starts[timeline.peak_index], timeline.peak / unit, "kv", label="peak", clip_on=False)
    if memory is not None and memory < 4 * timeline.peak:  # a line far above would flatten the rest
        axes.axhline(memory / unit, color="black", linestyle="--", linewidth=1, label=format_size(memory))
    axes.set_xticks(list(middles.values()), list(middles))
    axes.tick_params(axis="x", length=0)
    axes.set(xlim=(0, edge), xlabel="operations, in order", ylabel=unit_name)
    axes.set_title(f"Batch size {batch_size} peaks at {format_size(timeline.peak)}")
    handles, names = axes.get_legend_handles_labels()
    figure.legend(handles[::-1], names[::-1], loc="outside right center", frameon=False)
    figure.savefig(path)
