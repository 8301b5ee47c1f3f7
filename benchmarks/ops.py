"""What `hr.op` adds to each framework's bare custom op in eager mode, in microseconds a call."""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import headrace as hr
from benchmarks import harness

SHAPE = (64, 10)
# The two sides take turns in short runs, so that a noisy moment falls on both.
TURNS, CALLS = 60, 100

Step = Callable[[Any], object]


def forward(guess: Any, target: Any) -> Any:
    return (guess - target) ** 2


def backward(guess: Any, target: Any, out: Any, grad: Any) -> Any:
    d = 2 * (guess - target) * grad
    return d, -d


def in_torch(*arrays: Any) -> tuple[Any, Step, Step]:
    import torch

    class Bare(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, guess: Any, target: Any) -> Any:
            out = torch.from_numpy(forward(guess.detach().numpy(), target.detach().numpy()))
            ctx.save_for_backward(guess, target, out)
            return out

        @staticmethod
        def backward(ctx: Any, grad: Any) -> Any:
            gradients = backward(*[each.detach().numpy() for each in ctx.saved_tensors], grad.numpy())
            return tuple(map(torch.from_numpy, gradients))

    inputs, ones = [torch.tensor(each, requires_grad=True) for each in arrays], torch.ones(SHAPE)
    return Bare.apply, lambda op: op(*inputs), lambda op: op(*inputs).backward(ones)


def in_paddle(*arrays: Any) -> tuple[Any, Step, Step]:
    import paddle

    class Bare(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx: Any, guess: Any, target: Any) -> Any:
            out = paddle.to_tensor(forward(guess.numpy(), target.numpy()))
            ctx.save_for_backward(guess, target, out)
            return out

        @staticmethod
        def backward(ctx: Any, grad: Any) -> Any:
            gradients = backward(*[each.numpy() for each in ctx.saved_tensor()], grad.numpy())
            return tuple(map(paddle.to_tensor, gradients))

    inputs, ones = [paddle.to_tensor(each, stop_gradient=False) for each in arrays], paddle.ones(SHAPE)
    return Bare.apply, lambda op: op(*inputs), lambda op: op(*inputs).backward(ones)


def in_jax(*arrays: Any) -> tuple[Any, Step, Step]:
    import jax

    # Without the callback that jit would need, and which is far slower.
    def run(guess: Any, target: Any) -> Any:
        return jax.numpy.asarray(forward(np.asarray(guess), np.asarray(target)))

    bare = jax.custom_vjp(run)
    bare.defvjp(
        lambda guess, target: (out := run(guess, target), (guess, target, out)),
        lambda saved, grad: tuple(map(jax.numpy.asarray, backward(*map(np.asarray, (*saved, grad))))),
    )
    inputs, ones = jax.device_put(arrays), jax.numpy.ones(SHAPE)
    return bare, lambda op: op(*inputs), lambda op: jax.vjp(op, *inputs)[1](ones)


FRAMEWORKS = {"paddle": in_paddle, "torch": in_torch, "jax": in_jax}
PASSES = "forward", "forward and backward"


def measure(rounds: int) -> None:
    rows, contestants = [], {name: ["benchmarks.ops", name] for name in FRAMEWORKS}
    for name, outcome in harness.race(contestants, rounds).items():
        for kind in PASSES:
            bare, ours, added = (outcome.median(f"{kind}: {figure}") for figure in ("bare", "ours", "added"))
            rows.append([name, kind, f"{bare:.1f}", f"{ours:.1f}", f"{added:+.1f}"])
    title = f"A squared error of {SHAPE[0]} x {SHAPE[1]} in eager mode, in microseconds of CPU a call"
    harness.print_table(title, ["Framework", "Pass", "bare custom op", "hr.op", "added"], rows)


def _microseconds(step: Step, op: Any) -> float:
    began = time.process_time()
    for _ in range(CALLS):
        step(op)
    return (time.process_time() - began) / CALLS * 1e6


def main(framework: str) -> None:
    ours = hr.op(forward)
    ours.backward(backward)
    bare, *steps = FRAMEWORKS[framework](*np.random.default_rng(0).random((2, *SHAPE), "float32"))
    figures = {}
    for kind, step in zip(PASSES, steps, strict=True):
        turns = [(_microseconds(step, bare), _microseconds(step, ours)) for _ in range(TURNS)]
        figures[f"{kind}: bare"] = statistics.median(theirs for theirs, _ in turns)
        figures[f"{kind}: ours"] = statistics.median(own for _, own in turns)
        figures[f"{kind}: added"] = statistics.median(own - theirs for theirs, own in turns)
    harness.report(**figures)


if __name__ == "__main__":
    main(sys.argv[1])
