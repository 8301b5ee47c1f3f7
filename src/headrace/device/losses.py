"""What a loss function returns: a loss, or a mapping with the loss, its weight and other outputs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

_FORMS = (
    "\n  return loss\n"
    '  return {"loss": loss, "weight": tokens, "accuracy": accuracy}\n'
    '"weight" is the number of things that the loss is a mean over, if they are not the samples. '
    "Other entries go to step.outputs."
)
_IGNORED_LABEL = -100


class Loss(NamedTuple):
    mean: Any
    weight: Any  # None if the mean is over the samples
    outputs: dict[Any, Any]


def read_loss(result: Any, batch: Any = None) -> Loss:
    """With the `batch`, a Hugging Face output is weighed by its labels."""
    if isinstance(result, (tuple, list)):
        raise TypeError(
            f"loss_fn returned a {type(result).__name__} of {len(result)}, which does not say what is the "
            f"loss, a weight or an output. Use one of these:{_FORMS}"
        )
    outputs = dict(result) if isinstance(result, Mapping) else {"loss": result}
    if "loss" not in outputs:
        advice = " The model gives one when it is given labels." if _is_model_output(result) else _FORMS
        raise TypeError(f'loss_fn returned {list(outputs)}, but no "loss".{advice}')
    mean, weight = outputs.pop("loss"), outputs.pop("weight", None)
    if not (hasattr(mean, "detach") and _is_single(mean)):
        raise TypeError(f"loss_fn must return a mean, as a tensor, but its loss is {_describe(mean)}")
    if not (weight is None or isinstance(weight, Real) or _is_single(weight)):
        raise TypeError(
            f"loss_fn's weight is {_describe(weight)}, but must be the number of things that the loss is a "
            "mean over, such as tokens"
        )
    if weight is None and _is_model_output(result) and isinstance(batch, Mapping):
        weight = _labelled_positions(result, batch.get("labels"))
    return Loss(mean, weight, outputs)


def _is_model_output(result: Any) -> bool:
    """Hugging Face's own. Paddle's copies of it average over ignored labels too."""
    return any(kind.__module__.startswith("transformers.") for kind in type(result).__mro__)


def _labelled_positions(output: Mapping[str, Any], labels: Any) -> Any:
    """Given a class for each row of their logits, these models average over those that are not ignored."""
    logits: Any = output.get("logits")
    if not (hasattr(logits, "shape") and hasattr(labels, "shape") and "int" in str(labels.dtype).lower()):
        return None
    if tuple(logits.shape[:-1]) != tuple(labels.shape):
        return None
    if "CausalLM" in type(output).__name__:  # nothing predicts the first token
        labels = labels[..., 1:]
    return (labels != _IGNORED_LABEL).sum()


def _is_single(tensor: Any) -> bool:
    return hasattr(tensor, "shape") and math.prod(tensor.shape) == 1


def _describe(value: Any) -> str:
    return f"of shape {tuple(value.shape)}" if hasattr(value, "shape") else f"a {type(value).__name__}"
