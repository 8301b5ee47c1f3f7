"""Asking PIR's operations and values simple questions."""

from __future__ import annotations

from typing import Any


def name_of(op: Any) -> str:
    """Without its dialect, and without the mark of working in place."""
    return str(op.name()).partition(".")[2].rstrip("_")


def is_tensor(value: Any) -> bool:
    return bool(value.initialized() and value.is_dense_tensor_type())


def is_described(op: Any) -> bool:
    """Whether it has names for its inputs. Asking one that has none for its outputs' crashes the process."""
    if not op.name().startswith("pd_op."):
        return False
    try:
        op.get_input_names()
    except ValueError:
        return False
    return True


def inputs_of(op: Any) -> dict[str, Any]:
    return dict(zip(op.get_input_names(), op.operands_source(), strict=False)) if is_described(op) else {}


def output_name(op: Any, position: int) -> str:
    names = op.get_output_names() if is_described(op) else []
    return str(names[position]) if position < len(names) else ""


def tensors_read_by(op: Any) -> list[Any]:
    """For a list of tensors, those that it was made from."""
    found = []
    for value in op.operands_source():
        if is_tensor(value):
            found.append(value)
        elif value.initialized() and (source := value.get_defining_op()):
            found += tensors_read_by(source)
    return found
