"""The life of a worker process."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from time import perf_counter, process_time
from typing import Any

import numpy as np

from headrace.core.context import activated
from headrace.core.footprint import footprint, without_wasteful_views
from headrace.core.keys import derive
from headrace.engine.arena import Mapping
from headrace.engine.budget import Cancelled
from headrace.engine.buffers import SMALLEST_POOLED
from headrace.engine.columns import Columns
from headrace.engine.placement import CANCEL, SLOT, STAGE
from headrace.engine.processes import containment, wire
from headrace.engine.processes.messages import BETWEEN_SAMPLES, Brief, Hello, Order, Problem, Reply
from headrace.engine.processes.space import ChildSpace
from headrace.engine.worker import FINISHING
from headrace.io import options
from headrace.plan.stages import REJECTED, PlannedStage

# A task that has run this long hands back its other samples, so that idle workers can help.
_LONGEST_TASK_SECONDS = 0.1
# A shorter task cannot have touched much memory, and measuring would cost more than it does.
_SHORTEST_MEASURED_SECONDS = 0.002


def run_fresh(descriptor: str, parent: str, from_main_thread: str) -> None:
    os.set_inheritable(int(descriptor), False)
    run(Connection(int(descriptor)), None, int(parent), from_main_thread == "True", None)


def run(
    connection: Connection,
    brief: Brief | None,
    parent: int | None,
    from_main_thread: bool,
    inherited_files: list[tuple[int, int]] | None,
) -> None:
    """Without a `brief` it comes down the pipe. `inherited_files` is None unless this is a fork."""
    gc.freeze()  # a collection would write to, and so copy, every page inherited from the parent
    containment.follow_parent(parent or os.getppid(), from_main_thread)
    containment.reopen(inherited_files or [])
    containment.keep_freed_memory()
    with contextlib.suppress(EOFError, ConnectionError):
        child = _Child(connection, forked=inherited_files is not None)
        if child.set_up(brief):
            while data := connection.recv_bytes():
                child.obey(data)


class _Child:
    def __init__(self, connection: Connection, forked: bool) -> None:
        self._connection = connection
        self._forked = forked
        self._hello: Hello = connection.recv()
        board, arena = np.zeros(32, np.uint8), None
        if self._hello.board_offset is not None:
            arena = recv_handle(connection)
            containment.report_stacks_to(recv_handle(connection))
            board = np.asarray(Mapping(arena, self._hello.board_offset, len(board), owns=False))
        self._board = board.data.cast("q")
        self._space = ChildSpace(connection, arena)
        self._space.board = self._board
        self._job: int | None = None
        self._held: dict[int, Any] = {}
        self._reseeds = False

    def set_up(self, brief: Brief | None) -> bool:
        data = None if brief else self._connection.recv_bytes()
        try:
            if data:
                sys.argv[:] = self._hello.argv
                brief = wire.load_in_child(data)
            assert brief is not None
            self._brief, self._reseeds = brief, brief.set_up is None
            options.adopt(brief.storage_options)
            if brief.set_up:
                brief.set_up(self._hello.number)
        except BaseException as error:
            self._connection.send(self._problem(error, "starting the worker process", fatal=True))
            return False
        self._watch = containment.MemoryWatch(self._hello.headroom)
        self._connection.send(None)
        return True

    def obey(self, data: bytes) -> None:
        space, began, cpu = self._space, perf_counter(), process_time()
        space.most_needed = space.shipped_bytes = 0
        try:
            with activated(space):
                outcome = self._carry_out(wire.load_in_child(data))
        except Cancelled:
            outcome = 0, None, 0, False, 0, None
            self._forget_job()
        except Exception as error:  # the inputs could not be unpickled
            outcome = 0, None, 0, False, 0, self._problem(error, "passing it to a worker process", fatal=True)
        self._board[SLOT] = BETWEEN_SAMPLES
        measured = self._watch.measure() if perf_counter() - began > _SHORTEST_MEASURED_SECONDS else 0
        figures = dict(space.times), dict(space.parts), space.notices, space.new_notes, space.wanted_room
        reply = Reply(*outcome, *figures, process_time() - cpu, max(measured, space.most_needed))
        self._connection.send_bytes(pickle.dumps(reply))
        for table in (space.times, space.parts, space.notices, space.new_notes):
            table.clear()

    def _carry_out(self, order: Order) -> tuple[int, bytes | None, int, bool, int, Problem | None]:
        """The first fields of the reply."""
        space = self._space
        if order.job != self._job:
            self._forget_job()
            self._job, space.columns = order.job, Columns(order.rows) if order.rows else None
        space.seed, space.epoch, space.attempt, space.allowance = (
            *order[1:3],
            order.attempt,
            order.allowance,
        )
        space.use_memo(order.memo, order.has_room)
        samples, size, problem = self._load(order)
        if space.deferred:
            space.run_deferred()
        done = len(samples)
        if not order.holds:
            done, packed, problem = self._pack(samples, problem)
            self._forget_job()
            return done, packed, max(size - space.shipped_bytes, 0), False, 0, problem
        self._held.update(enumerate(samples, order.start))
        del samples
        if problem or done < len(order.inputs) or order.ending is None:
            return done, None, 0, False, 0, problem
        kept, results, problem = self._finish(*order.ending)
        self._forget_job()
        return done, results, 0, True, kept, problem

    def _load(self, order: Order) -> tuple[list[Any], int, Problem | None]:
        space, board, routes = self._space, self._board, self._brief.routes
        samples: list[Any] = []
        total, slot, holds = 0, order.start, order.holds
        space.start_task(batched=holds or bool(order.rows))
        deadline = float("inf") if holds else space.clock + _LONGEST_TASK_SECONDS
        for value, route, space.position in zip(order.inputs, order.routes, order.positions, strict=True):
            if board[CANCEL]:
                raise Cancelled
            board[SLOT] = space.slot = slot
            try:
                if self._reseeds:
                    self._reseed(0)
                value, size = space.process(value, routes[route])
                total += size
                if holds:
                    space.held_bytes += size
                    if space.held_bytes > space.allowance + SMALLEST_POOLED:
                        space.need(0, for_batch=True)
            except Cancelled:
                raise
            except BaseException as error:
                return samples, total, self._problem(error, space.stage.name)
            samples.append(value)
            slot += 1
            if not holds and (space.clock > deadline or total > order.most_bytes):
                break
        return samples, total, None

    def _finish(self, ending: int, position: int) -> tuple[int, bytes | None, Problem | None]:
        space, board, held = self._space, self._board, self._held
        batching, batch_stages = self._brief.endings[ending]
        value: Any = [held[slot] for slot in sorted(held) if held[slot] is not REJECTED]
        kept = len(value)
        held.clear()
        if not kept or (batching.only_full and kept < batching.size):
            value = REJECTED
        board[SLOT], space.position, space.attempt = FINISHING, position, 0
        name = "collate"
        try:
            if self._reseeds:
                self._reseed(1)
            for stage in (batching.stage, *batch_stages):
                if value is not REJECTED:
                    name = stage.name
                    value = self._transform(stage, value)
            name = "sending it from the worker process"
            return kept, wire.dump_result(value, space.share, self._forked), None
        except Cancelled:
            raise
        except BaseException as error:
            return kept, None, self._problem(error, name)

    def _transform(self, stage: PlannedStage, value: Any) -> Any:
        space, began = self._space, perf_counter()
        space.stage, self._board[STAGE] = stage, stage.number
        result = stage.apply(value, space)
        if not stage.stacks_in_place:
            result = without_wasteful_views(result)
        space.times[stage.name] += perf_counter() - began
        if not space.columns and space.held_bytes > 1 << 16:
            space.held_bytes = footprint(result)
            space.need(space.held_bytes, for_batch=True)
        return result

    def _pack(self, samples: list[Any], problem: Problem | None) -> tuple[int, bytes, Problem | None]:
        """As many of the samples as can be sent, and the problem with the next."""
        self._board[SLOT] = BETWEEN_SAMPLES
        try:
            return len(samples), wire.dump_result(samples, self._space.share, self._forked), problem
        except Exception as error:
            count, cause = 0, error
        for number, sample in enumerate(samples):
            try:
                wire.dump_result(sample, lambda array: (0, 0, (), ""), self._forked)
            except Exception as error:
                count, cause = number, error
                break
        problem = self._problem(cause, "sending it from the worker process")
        return count, wire.dump_result(samples[:count], self._space.share, self._forked), problem

    def _reseed(self, phase: int) -> None:
        space = self._space
        key = derive(space.seed, space.epoch, space.position, space.attempt, phase)
        containment.reseed_global_generators(key)

    def _problem(self, error: BaseException, stage: str, fatal: bool = False) -> Problem:
        if isinstance(error, MemoryError):  # its frames hold what filled the memory
            traceback.clear_frames(error.__traceback__)
        return Problem(
            *wire.dump_error(error, self._forked), stage, fatal or error is self._space.fatal_error
        )

    def _forget_job(self) -> None:
        self._job = None
        self._held.clear()
        self._space.start_job()
