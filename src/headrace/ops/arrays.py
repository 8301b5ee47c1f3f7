"""An op on plain NumPy arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace.ops.checks import NUMERIC_KINDS
from headrace.ops.definition import Definition


def apply(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    call, inputs = definition.bind(args, kwargs)
    for number, value in enumerate(inputs):
        if not isinstance(value, (np.ndarray, np.generic)):
            raise call.not_a_tensor(number, value, "a tensor or a NumPy array")
        if value.dtype.kind not in NUMERIC_KINDS:
            raise call.unfit_for_numpy(number, f"of dtype {value.dtype}")
    outputs = call.forward([np.asarray(value).view() for value in inputs])
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
