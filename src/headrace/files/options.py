"""Takes the storage options that were set in code to the processes that read for a loader."""

from __future__ import annotations

import sys
from typing import Any


def storage_options() -> dict[str, Any]:
    config = sys.modules.get("fsspec.config")
    return dict(config.conf) if config else {}


def adopt(options: dict[str, Any]) -> None:
    if options:
        from fsspec.config import conf

        conf.update(options)
