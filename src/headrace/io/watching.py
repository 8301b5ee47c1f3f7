"""Lets a cache learn which files the built-in stages read for a sample."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any


class _Thread(threading.local):
    watcher: Callable[[str], None] | None = None


this_thread = _Thread()


def opens(path: Any) -> None:
    """Say that the sample is about to be read from this file."""
    if this_thread.watcher:
        this_thread.watcher(os.fsdecode(path))
