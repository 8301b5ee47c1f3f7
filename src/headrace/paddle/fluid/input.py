"""Variables that are fed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import paddle

from headrace.paddle.fluid.mode import static
from headrace.paddle.fluid.names import refuse_others

__all__ = ["data"]


@static
def data(name: str, shape: Sequence[int | None], dtype: Any = "float32", lod_level: int = 0) -> Any:
    if lod_level:
        raise NotImplementedError(
            f"{name!r} has lod_level={lod_level}, but sequences (LoD tensors) are not covered\n"
            "  Pad them to one length, and feed the lengths beside them."
        )
    return paddle.static.data(name, shape, dtype)


refuse_others(__name__)
