"""Some records of a set, for a built-in op whose result depends on what the others are like."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from headrace.core.sizes import MiB
from headrace.plan.nodes import Data, Node

MOST_EXAMPLES = 128
# Of what is copied to a worker process.
_MOST_BYTES = 8 * MiB
_FILES = str, bytes, PurePath


class Examples:
    """Evenly spaced over those of a node's sources that are in memory. Others may be costly to read."""

    def __init__(self, node: Node) -> None:
        lookups = (route.origin for route in node.routes if route.stages and route.stages[0].is_lookup)
        self._sets: list[Sequence[Any]] = [origin.data for origin in lookups if isinstance(origin, Data)]

    def __call__(self) -> Iterator[Any]:
        for data in self._sets:
            count = min(len(data), max(MOST_EXAMPLES // len(self._sets), 1))
            for index in np.linspace(0, len(data) - 1, count).round().astype(int).tolist():
                yield data[index]

    def __getstate__(self) -> dict[str, Any]:
        """Sources stay in the main process."""
        kept, size = [], 0
        for record in self():
            fields = record if isinstance(record, Mapping) else {"path": record}
            file = {name: fields[name] for name in ("path", "bytes") if isinstance(fields.get(name), _FILES)}
            if (size := size + len(file.get("bytes", b""))) <= _MOST_BYTES:
                kept.append(file)
        return {"_sets": [kept]}
