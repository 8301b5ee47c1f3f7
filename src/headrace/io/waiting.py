"""Waits for a request, but not once its answer is unwanted: in an outage, its retries take long."""

from __future__ import annotations

import threading
from concurrent.futures import CancelledError, Future, wait
from typing import TypeVar

from headrace.core.context import active

T = TypeVar("T")

_thread = threading.local()


def give_up_when(unwanted: threading.Event) -> None:
    """For the calling thread. Ctrl-C reaches only the main one."""
    _thread.unwanted = unwanted


def awaited(request: Future[T]) -> Future[T]:
    try:
        while not (request.done() or wait([request], 0.25).done):
            if hasattr(_thread, "unwanted") and _thread.unwanted.is_set():
                raise CancelledError
            if active.context:
                active.context.leave_if_unwanted()
    except BaseException:
        request.cancel()
        raise
    return request
