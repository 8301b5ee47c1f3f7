"""The life of a worker process."""

from __future__ import annotations

import contextlib
import gc
import mmap
import os
import sys
from multiprocessing.connection import Connection
from time import perf_counter, process_time
from typing import Any

from headrace.core.context import Cancelled
from headrace.engine.execute import pickling
from headrace.engine.execute.code import Code
from headrace.engine.execute.context import SLOT
from headrace.engine.execute.loop import as_failure, run_task
from headrace.engine.execute.processes import containment
from headrace.engine.execute.processes.context import ChildContext
from headrace.engine.execute.processes.files import receive_file
from headrace.engine.execute.processes.messages import (
    CODE,
    RETURNING,
    SENDING,
    STARTING,
    Hello,
    Reply,
    Request,
)
from headrace.engine.execute.shipment import unload
from headrace.engine.memory.shared import attach
from headrace.engine.schedule.task import IDLE, Fault, Result

# A shorter task cannot have touched much memory, and measuring would cost more than it does.
_SHORTEST_MEASURED_SECONDS = 0.002


def run(
    connection: Connection,
    parent: int | None,
    from_main_thread: bool,
    code: Code | None = None,
    inherited_files: list[tuple[int, int]] | None = None,
) -> None:
    """Without `code` it comes down the pipe. `inherited_files` is None unless this is a fork."""
    gc.freeze()  # a collection would write to, and so copy, every page inherited from the parent
    containment.follow_parent(parent or os.getppid(), from_main_thread)
    containment.reopen(inherited_files or [])
    containment.keep_freed_memory()
    with contextlib.suppress(EOFError, ConnectionError):
        child = _Child(connection, forked=code is not None and inherited_files is not None)
        if code:
            child.set_up(code)
        while message := connection.recv_bytes():
            (child.set_up if message[:1] == CODE else child.obey)(message[1:])


class _Child:
    def __init__(self, connection: Connection, forked: bool) -> None:
        """`forked` says whether it has the loader's own classes."""
        self._connection, self._forked = connection, forked
        self._hello: Hello = connection.recv()
        shared = self._hello.shared_name or receive_file(connection)
        self._context = ChildContext(connection, shared)
        self._context.progress = attach(shared, self._hello.progress_offset, mmap.PAGESIZE).data.cast("q")
        self._watch = containment.MemoryWatch(self._hello.headroom)
        containment.report_stacks_to(receive_file(connection), self._context.progress)

    def set_up(self, code: Any) -> None:
        fault = None
        self._watch.lift_cap()
        try:
            if isinstance(code, bytes):
                code = unload(code)
                self._context.keyed = None if code.set_up else code.keyed()
            self._code: Code = code
            if code.set_up:
                code.set_up(self._hello.number)
        except BaseException as error:
            fault = Fault(as_failure(error), STARTING, fatal=True)
        self._watch.measure()
        self._connection.send(pickling.dump_fault(fault, self._forked))

    def obey(self, data: bytes) -> None:
        context, began, cpu = self._context, perf_counter(), process_time()
        result, value, is_kept = Result(), None, False
        try:
            request: Request = pickling.load_code(data)
        except Exception as error:
            result.fault = Fault(error, SENDING, fatal=True)
        else:
            context.adopt(request)
            task = self._code.unpack(request.task)
            task.earlier = context.samples
            with contextlib.suppress(Cancelled):
                result = run_task(task, context)
                context.progress[SLOT] = IDLE
                if is_kept := request.keeps and not result.kept:
                    context.samples.update(enumerate(result.samples, task.start))
                else:
                    value = self._dump(result)
        context.progress[SLOT], figures = IDLE, result.figures
        figures.seconds, figures.cpu_seconds = perf_counter() - began, process_time() - cpu
        if figures.notes:
            figures.notes.table = None
        fault, done, kept = pickling.dump_fault(result.fault, self._forked), len(result.samples), result.kept
        del result
        if not is_kept:
            task = request = None  # type: ignore[assignment]
            context.forget_job()
        measured = self._watch.measure() if figures.seconds > _SHORTEST_MEASURED_SECONDS else 0
        scratch = max(measured, context.most_needed)
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stdout.flush()
        self._connection.send(Reply(done, value, kept, context.loose_bytes, fault, figures, scratch))

    def _dump(self, result: Result) -> bytes | None:
        """The batch, or as many of the samples as can be sent. The first that cannot is the fault."""
        share, samples = self._context.share, result.samples
        try:
            return pickling.dump_result(samples if result.kept is None else result.batch, share, self._forked)
        except Exception as error:
            result.fault = Fault(error, RETURNING, fatal=error is self._context.fatal_error)
        if result.kept is not None:
            return None
        del samples[next((n for n, one in enumerate(samples) if not pickling.can_return(one)), 0) :]
        return pickling.dump_result(samples, share, self._forked)
