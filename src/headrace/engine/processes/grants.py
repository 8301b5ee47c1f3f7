"""The answers to a worker process's requests for memory."""

from __future__ import annotations

import numpy as np

from headrace.core.errors import BudgetError
from headrace.engine.budget import Cancelled
from headrace.engine.buffers import lease_of, scratch_size
from headrace.engine.processes.messages import Refusal, Shared, WantsBlock, WantsColumn, WantsScratch
from headrace.engine.workspace import Workspace


def grant(space: Workspace, request: WantsColumn | WantsBlock | WantsScratch) -> Shared | int | Refusal:
    """It waits for as long as the budget has no room."""
    job = space.job
    lock = job.account.budget.lock
    try:
        with lock:
            if isinstance(request, WantsScratch):
                return space.hold_scratch(request.size * 5 // 4, request.size, request.for_batch)
            # Nobody may wait for memory while holding scratch.
            held = space.release_scratch()
        if isinstance(request, WantsColumn):
            assert job.columns is not None
            space.add_column(request.path, request.shape, np.dtype(request.dtype))
            array = job.columns.arrays[request.path]
        else:
            array = space.allocate((scratch_size(request.size),), np.dtype(np.uint8))
        with lock:
            space.hold_scratch(held)
    except Cancelled:
        return Refusal(None, True)
    except BudgetError as error:
        return Refusal(error, error is space.fatal_error)
    lease = lease_of(array)
    assert lease is not None and lease.block.offset is not None
    job.shared[lease.block.offset] = array
    return Shared(lease.block.offset, lease.block.size, array.shape, array.dtype.str)
