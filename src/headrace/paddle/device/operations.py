"""Asking PIR's operations and values simple questions."""

from __future__ import annotations

from typing import Any


def name_of(op: Any) -> str:
    """Without its dialect, and without the mark of working in place."""
    return str(op.name()).partition(".")[2].rstrip("_")


def is_tensor(value: Any) -> bool:
    return bool(value.initialized() and value.is_dense_tensor_type())


def is_kernel(op: Any) -> bool:
    """The others hold blocks, or pack and unpack lists."""
    return bool(op.name().startswith("pd_op.") and not op.num_regions())


def inputs_of(op: Any) -> dict[str, Any]:
    try:
        return dict(zip(op.get_input_names(), op.operands_source(), strict=False))
    except ValueError:  # it does not describe itself
        return {}


def output_name(op: Any, position: int) -> str:
    try:
        return str(op.get_output_names()[position])
    except (ValueError, IndexError):
        return ""


def tensors_read_by(op: Any) -> list[Any]:
    """For a list of tensors, those that it was made from."""
    found = []
    for value in op.operands_source():
        if is_tensor(value):
            found.append(value)
        elif value.initialized() and (source := value.get_defining_op()):
            found += tensors_read_by(source)
    return found
