"""What fusing tells the loader's process, and the closing report's lines about it."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.core.errors import printable
from headrace.engine.run.stats import Meter

FUSED, LEFT, STOPPED = "fused", "left", "stopped"
# A part of the dataset's time.
FUSIBLE = "transforms that can be fused"
_NOTHING = "no Compose was called in the thread of a map-style dataset's __getitem__"


def has_stopped(meter: Meter) -> bool:
    return any(kind == STOPPED for kind, _ in meter.findings)


def report(meters: Sequence[Meter], was_asked: bool) -> list[str]:
    found: dict[str, dict[str, float]] = {FUSED: {}, LEFT: {}, STOPPED: {}}
    for meter in meters:
        for (kind, text), amount in list(meter.findings.items()):
            found[kind][printable(text)] = max(amount, found[kind].get(printable(text), 0))
    lines = [
        *(
            f"headrace: fused {run}; where compared, it differed by {levels:.0f} of 255 at most"
            for run, levels in found[FUSED].items()
        ),
        *(f"headrace: left {what}" for what in found[LEFT]),
        *(f"headrace: went back to the original transforms, since {why}" for why in found[STOPPED]),
    ]
    if was_asked and not lines:
        return [f"headrace: fused nothing, since {_NOTHING}"]
    parts = (part for meter in meters for part in list(meter.part_seconds.items()))
    if fusible := sum(seconds for (_, part), seconds in parts if part == FUSIBLE):
        share = fusible / sum(sum(meter.stage_seconds.values()) for meter in meters)
        lines.append(
            f"headrace: {fusible:.1f} s ({share:.0%} of loading) went to transforms that --fuse can speed up"
        )
    return lines
