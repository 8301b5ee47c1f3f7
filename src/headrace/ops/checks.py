"""Runs a user's function on read-only arrays, and checks what it returns."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.core.errors import add_note
from headrace.ops.errors import OpError, Origin, counted, kind_of, listed
from headrace.ops.spec import Spec, fits, is_differentiable

Array = NDArray[Any]
NUMERIC_KINDS = "biufc"
# The list's reference, and that of getrefcount's argument.
_UNSHARED = 2
# NumPy 1 does, when no operand has an axis.
_WIDENS_SCALARS = (2 * np.float32(1)).dtype != np.float32


def finite_by_default() -> bool:
    value = os.environ.get("HEADRACE_CHECK_FINITE") or "0"
    if value not in ("0", "1"):
        raise ValueError(f"HEADRACE_CHECK_FINITE must be 0 or 1, not {value!r}")
    return value == "1"


class Checks:
    """Knows an op's names for things. The results that it passes are the caller's alone, and contiguous."""

    def __init__(self, origin: Origin, inputs: Sequence[str], outputs: Sequence[str], finite: bool) -> None:
        self.origin = origin
        self.inputs = inputs
        self._outputs = outputs
        self.finite = finite

    def output(self, number: int) -> str:
        return f"output `{self._outputs[number]}`" if number < len(self._outputs) else f"output {number}"

    def run(
        self, role: str, function: Callable[..., Any], arrays: Sequence[Array], constants: Mapping[str, Any]
    ) -> list[Any]:
        """The arrays are made read-only, so they must be views of the caller's own."""
        for array in arrays:
            array.setflags(False)  # type: ignore[call-arg]  # quicker than write=False
        try:
            result = function(*arrays, **constants)
        except Exception as error:
            note = f"raised by the {role} of op {self.origin.name}; {self.origin.whereabouts()}"
            if "read-only" in str(error):
                note += "\nAn op's arguments belong to the framework. Change a copy."
            add_note(error, note)
            raise
        return list(result) if isinstance(result, (tuple, list)) else [result]

    def finite_inputs(self, inputs: Sequence[Array]) -> None:
        for name, array in zip(self.inputs, inputs, strict=True):
            self._require_finite(f"input `{name}`", array, "It arose before this op.")

    def finite_arrivals(self, gradients: Sequence[Array]) -> None:
        for number, array in enumerate(gradients):
            label = f"the gradient that arrived for {self.output(number)}"
            self._require_finite(label, array, "It arose between this op and the loss.")

    def outputs(self, values: list[Any], declared: Sequence[Spec] | None, advice: str) -> list[Array]:
        if declared is not None and len(values) != len(declared):
            wanted = ", ".join(map(self.output, range(len(declared))))
            what = f"forward returned {counted(len(values), 'output')}, expected {len(declared)}"
            raise self.origin.error(f"{what} ({wanted})" if wanted else what, advice)
        for number in range(len(values)):
            values[number] = self._output(
                values[number], number, declared[number] if declared else None, advice
            )
        return _made_own(values)

    def gradients(self, values: list[Any], inputs: Sequence[Array]) -> list[Array | None]:
        """None stands for no gradient, which is all that an integer input gets."""
        if len(values) != len(inputs):
            raise self._wrong_count(values)
        for number, like in enumerate(inputs):
            if values[number] is not None:
                values[number] = self._gradient(values[number], self.inputs[number], like)
        return _made_own(values)

    def no_backward(self, advice: str) -> OpError:
        what = f"a gradient is needed for its inputs ({listed(self.inputs)}), but it has no backward"
        return self.origin.error(what, advice)

    def _output(self, value: Array, number: int, declared: Spec | None, advice: str) -> Array:
        if type(value) is not np.ndarray or value.dtype.kind not in NUMERIC_KINDS:
            value = self._as_array(self.output(number), value)
        if declared and value.shape != declared.shape and not fits(value.shape, declared.shape):
            what = f"{self.output(number)} has shape {value.shape}, expected {declared.shape}"
            raise self.origin.error(what, advice)
        if declared and value.dtype != declared.dtype and _was_widened(value, declared.dtype):
            value = value.astype(declared.dtype)
        elif declared and value.dtype != declared.dtype:
            what = f"{self.output(number)} has dtype {value.dtype}, expected {declared.dtype}"
            raise self.origin.error(what, f"Convert it with .astype({declared.dtype.name!r}). {advice}")
        if self.finite:
            self._require_finite(self.output(number), value, "The op's inputs were all finite.")
        return value

    def _gradient(self, value: Array, name: str, like: Array) -> Array | None:
        if type(value) is not np.ndarray:
            value = value.filled(0) if isinstance(value, np.ma.MaskedArray) else value
            value = self._as_array(f"the gradient for `{name}`", value)
        if value.shape != like.shape:
            what = f"the gradient for `{name}` has shape {value.shape}, expected {like.shape}"
            raise self.origin.error(what, self._shape_advice(name, value.shape, like.shape))
        if not is_differentiable(like):
            return None
        if value.dtype != like.dtype and _was_widened(value, like.dtype):
            value = value.astype(like.dtype)
        elif value.dtype != like.dtype:
            what = f"the gradient for `{name}` has dtype {value.dtype}, expected {like.dtype}"
            raise self.origin.error(what, f"Convert it with .astype({name}.dtype).")
        if self.finite:
            self._require_finite(f"the gradient for `{name}`", value, "What backward received was finite.")
        return value

    def _as_array(self, label: str, value: Any) -> Array:
        if isinstance(value, np.ma.MaskedArray):
            raise self.origin.error(f"{label} is a masked array", "Tensors have no mask. Use .filled(value).")
        if not isinstance(value, (np.ndarray, np.generic)):
            advice = (
                "Is a `return` missing?" if value is None else "Convert it with np.asarray(value, dtype)."
            )
            raise self.origin.error(f"{label} is {kind_of(value)}, expected a NumPy array", advice)
        if value.dtype.kind not in NUMERIC_KINDS:
            raise self.origin.error(f"{label} has dtype {value.dtype}, expected numbers or booleans")
        return np.asarray(value)

    def _wrong_count(self, values: Sequence[Any]) -> OpError:
        if (count := len(values)) == 1 and values[0] is None:
            what = f"backward returned None, expected {len(self.inputs)} gradients ({listed(self.inputs)})"
            return self.origin.error(what, "Is a `return` missing?")
        what = f"backward returned {counted(count, 'gradient')}, expected {len(self.inputs)}"
        what += f" ({listed(self.inputs)})"
        if count < len(self.inputs):
            what += f": there is none for {listed(self.inputs[count:])}"
        return self.origin.error(what, "Return one for each input, in order; None stands for no gradient.")

    def _shape_advice(self, name: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> str:
        advice = "A gradient has the shape of its input."
        if shape == wanted[::-1]:
            return f"{advice} Is this one transposed?"
        aligned = zip(shape[::-1], wanted[::-1], strict=False)
        if np.prod(shape) > np.prod(wanted) and all(size in (1, got) for got, size in aligned):
            return f"{advice} If forward broadcast `{name}`, sum over the axes that it gained."
        return f"{advice} They go in the order {listed(self.inputs)}." if len(self.inputs) > 1 else advice

    def _require_finite(self, label: str, array: Array, advice: str) -> None:
        if not (finite := np.isfinite(array)).all():
            index = index_of(int(np.argmin(finite)), array.shape)
            share = f"{finite.size - np.count_nonzero(finite):,} of {finite.size:,} are not"
            raise self.origin.error(
                f"{label} has {array[index]} at index {index}, expected finite values ({share})", advice
            )


def index_of(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, shape)))


def _was_widened(value: Array, wanted: np.dtype[Any]) -> bool:
    """Whether a Python number may have widened this scalar, in code that is sound on NumPy 2."""
    is_wider = value.dtype.kind == wanted.kind and value.itemsize > wanted.itemsize
    return _WIDENS_SCALARS and value.ndim == 0 and is_wider and wanted.kind in "fc"


def _made_own(values: list[Any]) -> list[Any]:
    """A tensor takes over its array's memory, so copy an argument, a kept buffer or one returned twice."""
    for number in range(len(values)):
        if values[number] is not None:
            shared = sys.getrefcount(values[number]) > _UNSHARED
            flags = values[number].flags
            if shared or not (flags.owndata and flags.carray):
                values[number] = values[number].copy()
    return values
