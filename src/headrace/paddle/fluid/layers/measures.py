"""Losses and metrics."""

from __future__ import annotations

from typing import Any

from headrace.paddle.fluid.layers.operators import append, require_variable, with_one_axis
from headrace.paddle.fluid.mode import static


@static
def cross_entropy(input: Any, label: Any, soft_label: bool = False, ignore_index: int = -100) -> Any:
    """`input` holds probabilities, where today's function takes logits."""
    inputs = {"X": input, "Label": label}
    if soft_label:
        return append("cross_entropy", inputs, result="Y", soft_label=True, ignore_index=ignore_index)
    others = dict.fromkeys(("MatchX", "XShape"), require_variable("cross_entropy", input).dtype)
    return append("cross_entropy2", inputs, result="Y", others=others, ignore_index=ignore_index)


@static
def square_error_cost(input: Any, label: Any) -> Any:
    return append("square", {"X": append("elementwise_sub", {"X": input, "Y": label})})


@static
def mean(x: Any, name: str | None = None) -> Any:
    return with_one_axis(append("mean", {"X": x}), name or "mean")


@static
def accuracy(input: Any, label: Any, k: int = 1, correct: Any = None, total: Any = None) -> Any:
    indices = require_variable("accuracy", input).block.create_var(dtype="int64", stop_gradient=True)
    best = append("top_k_v2", {"X": input}, others={"Indices": indices}, k=k)
    counts = {
        "Correct": "int32" if correct is None else correct,
        "Total": "int32" if total is None else total,
    }
    inputs = {"Out": best, "Indices": indices, "Label": label}
    share = append("accuracy", inputs, result="Accuracy", dtype="float32", others=counts)
    share.stop_gradient = True
    return with_one_axis(share)
