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


@static
def softmax_with_cross_entropy(
    logits: Any,
    label: Any,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    softmax = require_variable("softmax_with_cross_entropy", logits).block.create_var(dtype=logits.dtype)
    loss = append(
        "softmax_with_cross_entropy",
        {"Logits": logits, "Label": label},
        result="Loss",
        others={"Softmax": softmax},
        soft_label=soft_label,
        ignore_index=ignore_index,
        numeric_stable_mode=numeric_stable_mode,
        axis=axis,
    )
    return (loss, softmax) if return_softmax else loss


@static
def sigmoid_cross_entropy_with_logits(
    x: Any, label: Any, ignore_index: int = -100, name: str | None = None, normalize: bool = False
) -> Any:
    options: dict[str, Any] = {"ignore_index": ignore_index, "normalize": normalize}
    return append("sigmoid_cross_entropy_with_logits", {"X": x, "Label": label}, name, **options)


@static
def log_loss(input: Any, label: Any, epsilon: float = 1e-4, name: str | None = None) -> Any:
    return append("log_loss", {"Predicted": input, "Labels": label}, name, result="Loss", epsilon=epsilon)


@static
def mse_loss(input: Any, label: Any) -> Any:
    return mean(square_error_cost(input, label))


@static
def label_smooth(
    label: Any, prior_dist: Any = None, epsilon: float = 0.1, dtype: Any = "float32", name: str | None = None
) -> Any:
    inputs = {"X": label} if prior_dist is None else {"X": label, "PriorDist": prior_dist}
    return append("label_smooth", inputs, name, dtype=dtype, epsilon=float(epsilon))
