"""Takes what was set in code, the storage options and the named origins, to a loader's other processes."""

from __future__ import annotations

import sys
from typing import Any

from headrace.io import origins


def storage_options() -> dict[str, Any]:
    config = sys.modules.get("fsspec.config")
    return {"configured": dict(config.conf) if config else {}, "named": set(origins.named)}


def adopt(options: dict[str, Any]) -> None:
    origins.named.update(options.get("named", ()))
    if configured := options.get("configured"):
        from fsspec.config import conf

        conf.update(configured)
