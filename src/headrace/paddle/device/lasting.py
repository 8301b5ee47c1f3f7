"""What an eager Paddle model keeps from step to step, and what its update adds."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from typing import Any

import paddle
from paddle.base.framework import EagerParamBase

from headrace.device.backend import Workload
from headrace.device.predict.ledger import Ledger
from headrace.device.predict.timeline import OUTSIDE_LAYERS, UPDATE, Kind
from headrace.paddle.device.runtime import Runtime

_PROBE_LENGTH = 64


def size_of(tensor: Any) -> int:
    return int(math.prod(tensor.shape) * paddle.base.core.size_of_dtype(tensor.dtype))


def add_lasting(ledger: Ledger, workload: Workload) -> None:
    """Gradients are there all the time, because `clear_grad()` zeroes them and does not free them."""
    runtime = Runtime(workload.model, workload.optimizer)
    updated = {id(parameter): parameter for parameter in runtime.trained()}
    owners = {key: (parameter, OUTSIDE_LAYERS) for key, parameter in updated.items()}
    for name, layer in runtime.layers().items():
        for key, tensor in (*layer._parameters.items(), *layer._buffers.items()):
            if tensor is not None:
                owners[id(tensor)] = tensor, name or key
    state_sizes = {
        dtype: _state_size(workload.optimizer, dtype) for dtype in {p.dtype for p in updated.values()}
    }
    for key, (tensor, name) in owners.items():
        ledger.keep(size_of(tensor), name, Kind.PARAMETERS)
        if workload.training and not tensor.stop_gradient:
            ledger.keep(size_of(tensor), name, Kind.GRADIENTS)
        if workload.training and key in updated:
            ledger.keep(state_sizes[tensor.dtype] * math.prod(tensor.shape), name, Kind.OPTIMIZER)
    if workload.training and updated:
        _add_update(ledger, workload.optimizer, list(updated.values()))


def _state_size(optimizer: Any, dtype: Any) -> int:
    """Bytes of state for each element of a parameter, found by letting a copy make state for a tiny one."""
    optimizer = copy.copy(getattr(optimizer, "_inner_opt", optimizer))
    for name, value in vars(optimizer).items():
        if isinstance(value, (dict, list, set)):
            vars(optimizer)[name] = copy.copy(value)
    optimizer._accumulators, optimizer._accumulators_holder = defaultdict(dict), {}
    optimizer._master_weights = {}
    with paddle.utils.unique_name.guard("headrace_probe_"):  # or later state would get other names
        probe = EagerParamBase.from_tensor(paddle.zeros([_PROBE_LENGTH], dtype))
        optimizer.helper = paddle.base.layer_helper.LayerHelper(type(optimizer).__name__)
        optimizer._create_accumulators(paddle.base.framework.default_main_program().global_block(), [probe])
    state = [tensor for by_name in optimizer._accumulators.values() for tensor in by_name.values()]
    return sum(size_of(tensor) // _PROBE_LENGTH for tensor in (*state, *optimizer._master_weights.values()))


def _add_update(ledger: Ledger, optimizer: Any, parameters: list[Any]) -> None:
    """Weight decay makes new gradients, and so does clipping, except by global norm. The rest is in place."""
    clip = getattr(optimizer, "_grad_clip", None)
    clips = clip is not None and not isinstance(clip, paddle.nn.ClipGradByGlobalNorm)
    decays = getattr(optimizer, "regularization", None) is not None
    copies = [
        [size_of(p) for p in parameters if clips],
        [size_of(p) for p in parameters if decays or getattr(p, "regularizer", None) is not None],
    ]
    for sizes in copies:
        ledger.advance(UPDATE, OUTSIDE_LAYERS)
        ledger.allocate(sum(sizes))
    ledger.allocate(max(copies[1], default=0))
