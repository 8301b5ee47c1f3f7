"""An eager Paddle step, built as a program that is never run."""

from __future__ import annotations

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import paddle
from paddle.autograd import ir_backward
from paddle.base import framework
from paddle.base.dygraph.base import to_static_mode_guard
from paddle.base.libpaddle import pir
from paddle.pir.core import _convert_into_value, static_op_arg_cast_guard

from headrace.device import backend
from headrace.device.backend import Untraceable, Workload
from headrace.device.batches import repeat_rows
from headrace.device.losses import read_loss
from headrace.device.parts import leaves_of
from headrace.device.predict.ledger import Ledger
from headrace.device.predict.timeline import BACKWARD, BATCH, EVALUATION, FORWARD, OUTSIDE_LAYERS, Kind
from headrace.paddle.device.lasting import add_lasting
from headrace.paddle.device.liveness import Walk
from headrace.paddle.device.operations import name_of
from headrace.paddle.device.programs import trace_program
from headrace.paddle.device.runtime import Runtime, running_eagerly
from headrace.paddle.device.shapes import Shapes

try:
    from paddle.jit.dy2static import parameter_recorder
except ImportError:  # before Paddle 3.3
    from paddle.jit.pir_dy2static import parameter_recorder


def trace(workload: Workload, size: int) -> Ledger:
    if backend.is_program(workload.model):
        return trace_program(workload, size)
    if not any(isinstance(leaf, paddle.Tensor) for leaf in leaves_of(workload.samples.batch)):
        raise Untraceable("the batch holds no tensors")
    runtime, program = Runtime(workload.model, workload.optimizer), paddle.pir.Program()
    calls = _Calls(program.global_block())
    with contextlib.ExitStack() as stack:
        stack.callback(backend.snapshot(Runtime(paddle.nn.Layer())))  # of the generators alone
        stack.enter_context(backend.attributes_restored(runtime))
        stack.enter_context(runtime.planning(workload.training))
        for name, layer in runtime.layers().items():
            calls.follow(name, layer)
        stack.enter_context(running_eagerly())
        stack.enter_context(_building(program))
        batch = workload.samples.resized(size, partial(_placeholder, program))
        loss = read_loss(workload.loss_fn(workload.model, batch)).mean
        last_forward = program.global_block().back().id()
        if workload.training:
            sources = [op.result(0) for op in program.global_block().ops if name_of(op) == "parameter"]
            if not (trained := [value for value in sources if not value.stop_gradient]):
                raise ValueError(
                    "the model has no parameter to train: for an evaluation step, pass training=False"
                )
            ir_backward.grad(loss, trained, allow_unused=True)
    ledger = _walk(program, calls, last_forward, workload)
    add_lasting(ledger, workload)
    return ledger


@contextlib.contextmanager
def _building(program: Any) -> Iterator[None]:
    """The mode that `to_static` traces in, where eager parameters stand for a program's own."""
    with (
        warnings.catch_warnings(),
        framework._dygraph_guard(None),
        paddle.utils.unique_name.guard("headrace_trace_"),
        paddle.pir.core.program_guard(program, paddle.pir.Program()),
        to_static_mode_guard(True),
        static_op_arg_cast_guard(_convert_into_value),
    ):
        warnings.simplefilter("ignore")  # they are about static mode, which the user did not ask for
        try:
            yield
        finally:  # these go by the program's address, which a later program may get
            parameter_recorder._global_parameter_recorder.pop(program)
            parameter_recorder._global_inplace_map.pop(program)


def _placeholder(program: Any, leaf: Any, rows: int | None) -> Any:
    if not isinstance(leaf, paddle.Tensor):
        return repeat_rows(leaf, rows)
    shape = list(leaf.shape) if rows is None else [rows, *leaf.shape[1:]]
    value = paddle.static.data(f"input_{program.num_ops()}", shape, leaf.dtype)
    value.stop_gradient = leaf.stop_gradient
    return value


class _Calls:
    """Where layers' calls begin and end, by the id of the operation just before."""

    def __init__(self, block: Any) -> None:
        self.layer_after: dict[int, str] = {}
        self.held_until: dict[int, list[Any]] = defaultdict(list)
        self._block, self._layers = block, [OUTSIDE_LAYERS]

    def follow(self, name: str, layer: Any) -> None:
        """The caller removes the hooks."""

        def enter(*_: Any) -> None:
            self._layers.append(name or OUTSIDE_LAYERS)
            self.layer_after[self._block.back().id()] = self._layers[-1]

        def leave(_: Any, inputs: Any, outputs: Any) -> None:
            self._layers.pop()
            last = self._block.back().id()
            self.layer_after[last] = self._layers[-1]
            # Python frees a call's arguments only when it returns.
            self.held_until[last] += [leaf for leaf in leaves_of(inputs) if isinstance(leaf, pir.Value)]

        layer.register_forward_pre_hook(enter)
        layer.register_forward_post_hook(leave)


def _walk(program: Any, calls: _Calls, last_forward: int, workload: Workload) -> Ledger:
    ops = program.global_block().ops
    turn = 1 + next(index for index, op in enumerate(ops) if op.id() == last_forward)
    shapes, ledger = Shapes(program, None), Ledger()
    if shapes.unknown:
        raise Untraceable(f"the size of what `{shapes.unknown[0]}` returns depends on the data")
    if any(name_of(op) == "rnn" for op in ops):
        raise Untraceable("only a recurrent layer's kernel knows how much it keeps")
    if any(op.has_attr("fwd_recompute_id") for op in ops):
        raise Untraceable("the model uses recomputation")
    walk, layer = Walk(ledger, shapes, workload.precision, is_eager=True), OUTSIDE_LAYERS
    forward = FORWARD if workload.training else EVALUATION
    ledger.advance(forward, BATCH)
    for index, op in enumerate(ops):
        if name_of(op) == "data":
            walk.provide(op.result(0), ledger.keep(walk.size_of(op.result(0)), BATCH, Kind.ACTIVATIONS))
        elif name_of(op) != "parameter":
            walk.run(op, forward if index < turn else BACKWARD, layer)
        for value in calls.held_until.get(op.id(), ()):
            walk.hold(value)
        layer = calls.layer_after.get(op.id(), layer)
    return ledger
