"""Takes tasks to one worker process, and answers for its memory and its death."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.context import Cancelled
from headrace.core.errors import BudgetError
from headrace.core.footprint import footprint
from headrace.core.nest import Path
from headrace.engine.execute import pickling
from headrace.engine.execute.context import CANCEL, SLOT, STAGE
from headrace.engine.execute.local import LocalContext
from headrace.engine.execute.processes import messages
from headrace.engine.execute.processes.messages import Call, Refusal, Reply, Request, Shared
from headrace.engine.execute.processes.process import WorkerProcess
from headrace.engine.execute.transport import Transport
from headrace.engine.memory.buffers import lease_of, scratch_size
from headrace.engine.schedule.failures import Limit, WorkerDied
from headrace.engine.schedule.job import HELD
from headrace.engine.schedule.task import FINISHING, IDLE, Fault, Loss, Result, Task

if TYPE_CHECKING:
    from headrace.engine.execute.processes.pool import ProcessPool

# How long a child gets to finish a sample that is no longer wanted.
_GRACE_SECONDS = 1.0
_LEAST_START_SECONDS = 120.0
# Deaths in one batch for which no sample is to blame.
_MOST_DEATHS = 8
_OF_PICKLING = messages.STARTING, messages.SENDING, messages.RETURNING, messages.RECEIVING


class ProcessTransport(Transport):
    def __init__(self, pool: ProcessPool, number: int) -> None:
        self._pool, self._number = pool, number
        self._listening: WorkerProcess | None = None
        self._expired: tuple[Limit, int] | None = None
        # The job that the process last worked on, and the arrays that it was given for it, by offset.
        self._job: int | None = None
        self._given: dict[int, NDArray[Any]] = {}
        self._scratch = 0
        self._holding = contextlib.ExitStack()

    @property
    def keeps_batches(self) -> bool:  # type: ignore[override]
        return self._pool.fallback is None

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        pool = self._pool
        try:
            with self._holding:
                self._holding.enter_context(pool.locks[self._number])
                if not pool.fallback and (pool.is_lasting or not pool.is_free):
                    with contextlib.suppress(EOFError, OSError):  # so that every worker starts up at once
                        pool.process(self._number).prepare(self._number, pool.headroom, pool.shipment)
                yield
        finally:
            if not pool.is_lasting and pool.is_free:
                pool.close()

    def slot(self, context: LocalContext) -> int | None:
        return int(self._listening.progress[SLOT]) if self._listening else super().slot(context)

    def give_up(self, limit: Limit) -> bool:
        if process := self._listening:
            if self._expired:  # it is blocked in the middle of a message
                process.interrupt()
            self._expired = limit, process.progress[SLOT]
        return process is not None

    def abandon(self) -> None:
        self._holding.close()

    def run(self, task: Task, context: LocalContext) -> Result:
        pool, job = self._pool, context.job
        is_held = any(sample is HELD for sample in task.earlier.values()) or any(
            r is HELD for r in job.results
        )
        if pool.fallback and not (is_held and job.serial == self._job):
            return pool.fallback.run(task, context)
        if not (task.inputs or job.is_kept):
            return super().run(task, context)
        if job.serial != self._job:
            self._job, self._given = job.serial, {}
        context.begin(task)
        self._context, is_probe, result = context, self._await_turn(context), Result()
        try:
            is_whole = not is_probe or any(s.reads_batches for r in task.routes for s in r)
            result = self._exchange(task, len(task.inputs) if is_whole else 1)
        except (EOFError, OSError):
            if pool.processes[self._number] is None:
                raise  # none could be started
            result = self._loss(task)
        finally:
            self._listening = self._expired = None
            if result.kept is not None or not job.is_kept:
                self._job, self._given = None, {}
            if is_probe:
                with job.account.budget.lock:
                    pool.is_probing, pool.scratch = False, pool.scratch or 0
                    job.account.budget.changed.notify()
        fault = result.fault
        is_of_pickling = (
            fault and fault.stage in _OF_PICKLING and not isinstance(fault.error, (MemoryError, TimeoutError))
        )
        if fault and is_of_pickling and pool.fall_back(fault.error):
            self._job = None
            return Result(loss=Loss(fault, FINISHING, 1 << 30))
        return result

    def _await_turn(self, context: LocalContext) -> bool:
        """Whether this task is the first, which runs alone to show how much scratch a sample needs."""
        pool, job, budget = self._pool, context.job, context.job.account.budget
        while pool.scratch is None:
            with budget.lock:
                if job.account.closed:
                    raise Cancelled
                if pool.scratch is None and not pool.is_probing and pool.user and job is pool.user.jobs[0]:
                    pool.is_probing = True
                    return True
                ticket = budget.changed.ticket()
            budget.changed.wait(ticket, 0.25 if pool.scratch is None else 0)
        return False

    def _exchange(self, task: Task, count: int) -> Result:
        process = self._pool.process(self._number)
        if fault := self._start_up(process):
            self._pool.vacate(self._number, gently=False)
            return Result(fault=fault, kept=None if task.inputs else 0)
        self._scratch = self._context.set_aside(self._pool.scratch or 0)
        if isinstance(request := self._request(task, count, process), Fault):
            return Result(fault=request)
        process.progress[CANCEL], self._listening = 0, process
        process.connection.send_bytes(messages.TASK + request)
        while isinstance(message := self._hear(process), Call):
            process.connection.send(self._answer(message))
        self._listening = None
        self._context.end_sample()
        self._pool.scratch = max(message.scratch, (self._pool.scratch or 0) * 15 // 16)
        if self._context.job.account.closed:
            raise Cancelled
        return self._accept(task, message)

    def _start_up(self, process: WorkerProcess) -> Fault | None:
        settings = self._pool.settings
        seconds = settings.patience or max(settings.timeout or float("inf"), _LEAST_START_SECONDS)
        deadline = monotonic() + seconds
        process.prepare(self._number, self._pool.headroom, self._pool.shipment)
        while process.answers_due:
            if process.has_spoken():
                process.answers_due -= 1
                if fault := pickling.load_fault(process.connection.recv()):
                    return fault
            elif self._context.job.account.closed:
                raise Cancelled
            elif monotonic() > deadline:
                error = Limit(seconds, on_batch=bool(settings.patience)).error(process.stack_now())
                return Fault(error, messages.STARTING, fatal=True)
        return None

    def _request(self, task: Task, count: int, process: WorkerProcess) -> bytes | Fault:
        """For the task's first samples, or the fault of the very first."""
        pool, context, job = self._pool, self._context, self._context.job
        try:
            request = Request(
                *(
                    pool.code.pack(task, count, context),
                    job.serial,
                    context.seed,
                    context.epoch,
                    context.pass_name,
                ),
                rows=job.columns.rows if job.columns else 0,
                keeps=job.is_kept,
                allowance=self._scratch,
                notes=pool.notes.place,
                has_room_for_notes=bool(context.notes and context.notes.has_room),
            )
            return (
                pickling.dump_code(request, known=process.classes)[0]
                if pool.shipment
                else pickle.dumps(request, -1)
            )
        except Exception as error:
            return self._request(task, count // 2, process) if count > 1 else Fault(error, messages.SENDING)

    def _hear(self, process: WorkerProcess) -> Any:
        pool, deadline = self._pool, None
        while not self._expired:
            if process.has_spoken():
                return process.connection.recv()
            if self._context.job.account.closed:
                process.progress[CANCEL] = 1
                deadline = deadline or monotonic() + _GRACE_SECONDS
                if monotonic() > deadline or (pool.is_free and not pool.is_lasting):
                    break
        raise EOFError

    def _accept(self, task: Task, reply: Reply) -> Result:
        context, fault = self._context, pickling.load_fault(reply.fault)
        result = Result([HELD] * reply.done, fault, kept=reply.kept, figures=reply.figures)
        try:
            if reply.value is not None and reply.kept is None:
                result.samples = pickling.load_result(reply.value, self._given)
                context.grow(reply.loose_bytes)
            elif reply.value is not None:
                result.batch = pickling.load_result(reply.value, self._given)
                context.drop_columns()
                context.hold(footprint(result.batch))
        except Exception as error:
            stage = "batch" if isinstance(error, BudgetError) else messages.RECEIVING
            return Result(fault=Fault(error, stage, fatal=True), kept=reply.kept)
        if fault and self._pool.explain_cap(fault.error):  # its heap may be left full
            self._pool.vacate(self._number, gently=False)
            if context.job.is_kept and reply.kept is None:
                return Result(loss=Loss(fault, task.start + reply.done, 1))
        return result

    def _loss(self, task: Task) -> Result:
        """The process died or ran out of time."""
        process, job = self._pool.process(self._number), self._context.job
        limit, slot = self._expired or (None, process.progress[SLOT])
        news = "" if limit or job.account.closed else f"worker process {self._number} {process.fate()}"
        if limit:
            error: Exception = limit.error(process.stack_now())
        else:
            error = WorkerDied(news + (f". It was at:\n{words}" if (words := process.last_words()) else ""))
        in_sample, number = task.start <= slot < task.stop, process.progress[STAGE]
        self._pool.vacate(self._number, gently=False)
        self._job = None
        stages = (
            task.routes[slot - task.start] if in_sample else task.ending.all_stages if task.ending else ()
        )
        is_known = in_sample or slot == FINISHING
        name = next((stage.name for stage in stages if stage.number == number and is_known), "a worker")
        most = 1 if limit and (is_known or limit.on_batch) else 2 if is_known else _MOST_DEATHS
        return Result(loss=Loss(Fault(error, name), slot if is_known else IDLE, most, news))

    # The child's calls. Each waits for as long as the budget has no room.

    def _answer(self, call: Call) -> Any:
        try:
            return getattr(self, f"answer_{call.name}")(*call.arguments)
        except Cancelled:
            return Refusal(None, True)
        except Exception as error:
            return Refusal(error, error is self._context.fatal_error)

    def answer_scratch(self, size: int, for_batch: bool) -> int:
        self._scratch = self._context.set_aside(size * 5 // 4, size, for_batch)
        return self._scratch

    def answer_spare_bytes(self, most: int) -> int:
        return self._context.spare_bytes(most)

    def answer_column(self, path: Path, shape: tuple[int, ...], dtype: str) -> Shared:
        assert self._context.columns is not None
        self._context.end_sample()  # nobody may wait for memory while holding scratch
        self._context.add_column(path, shape, np.dtype(dtype))
        return self._give(self._context.columns.arrays[path])

    def answer_block(self, size: int) -> Shared:
        self._context.end_sample()
        self._context.allocate((scratch_size(size),), np.dtype(np.uint8), made := dict[int, Any](), 0)
        return self._give(made[0])

    def answer_head(self, url: str, slot: int) -> Any:
        head = self._context.head(url, slot, lambda: self._expired is not None)
        return head and tuple(head)

    def answer_stamp(self, url: str, slot: int) -> Any:
        return self._context.stamp(url, slot)

    def _give(self, array: NDArray[Any]) -> Shared:
        self._scratch = self._context.set_aside(self._scratch)
        lease = lease_of(array)
        assert lease is not None and lease.block.offset is not None
        self._given[lease.block.offset] = array
        return Shared(lease.block.offset, lease.block.size, array.shape, array.dtype.str)
