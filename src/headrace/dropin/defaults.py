"""Settings that `headrace run` passes to loaders whose code cannot."""

from __future__ import annotations

import os

SAMPLE_TIMEOUT = 300.0


def on_error(chosen: str | None = None) -> str:
    return chosen or os.environ.get("HEADRACE_ON_ERROR") or "raise"


def fuse(chosen: bool | None = None) -> bool:
    return os.environ.get("HEADRACE_FUSE", "") not in ("", "0") if chosen is None else bool(chosen)


def max_failures(chosen: int | None = None) -> int:
    setting = os.environ.get("HEADRACE_MAX_FAILURES") or "100"
    if chosen is None and not setting.isdecimal():
        raise ValueError(f"HEADRACE_MAX_FAILURES must be a whole number, not {setting!r}")
    return int(setting) if chosen is None else chosen
