"""`py_func`, with the checks of `hr.op`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from paddle.base.framework import Variable

from headrace.ops.checks import Array, Checks, finite_by_default
from headrace.ops.errors import Origin, kind_of, listed
from headrace.ops.parameters import Parameters
from headrace.ops.spec import is_differentiable
from headrace.paddle.fluid.mode import static
from headrace.paddle.op_old_ir import append_py_func, spec_of_variable

_DECLARED = "That is how py_func's `out` was created. A size of -1 there stands for any."
_NO_DTYPE = " Without a dtype, create_var makes a bool."
_ORDER = "It takes x, then out, then out's gradients, less skip_vars_in_backward_input."


@static
def py_func(
    func: Callable[..., Any],
    x: Any,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Any = None,
) -> Any:
    """Both functions receive read-only NumPy arrays, where 1.x gave them tensors to convert."""
    origin = Origin(func)
    origin.backward_place = backward_func and Origin(backward_func).place
    inputs, outputs = _variables(x, "x", origin), _variables(out, "out", origin)
    offered = [f"variable {each.name}" for each in inputs]
    names = _fitting(func, origin, "forward", offered, "List one variable in `x` for each.").names(
        len(inputs)
    )
    checks = Checks(origin, names, [each.name for each in outputs], finite_by_default())
    for output in outputs:
        if not output.shape:
            raise origin.error(f"output `{output.name}` has no shape", "Give create_var its shape and dtype.")
    if backward_func is not None:
        _require_fresh(origin, inputs, outputs)
    declared = [spec_of_variable(output) for output in outputs]
    advice = _DECLARED + _NO_DTYPE * any(spec.dtype == bool for spec in declared)
    passed = _passed(
        origin, inputs, outputs, _variables(skip_vars_in_backward_input, "what is skipped", origin)
    )
    if backward_func is not None:
        labels = [f"`{name}`" for name in names] + [checks.output(number) for number in range(len(outputs))]
        labels += [f"the gradient of `{output.name}`" for output in outputs]
        _fitting(backward_func, origin, "backward", [labels[number] for number in passed], _ORDER)

    def forward(arrays: list[Array]) -> list[Array]:
        if checks.finite:
            checks.finite_inputs(arrays)
        values = checks.run("forward", func, arrays, {})
        nothing = not outputs and len(values) == 1 and values[0] is None
        for number, spec in enumerate(declared[: len(values)]):
            # 1.x had no tensors without axes, so (1,) is how a scalar was declared.
            if spec.shape == (1,) and getattr(values[number], "shape", None) == ():
                values[number] = values[number].reshape(1)
        return [] if nothing else checks.outputs(values, declared, advice)

    def backward(arrays: list[Array]) -> list[Array | None]:
        if backward_func is None:
            raise checks.no_backward(
                "Give py_func a backward_func, or set stop_gradient = True on its `out`."
            )
        if checks.finite:
            checks.finite_arrivals(arrays[len(inputs) + len(outputs) :])
        values = checks.run("backward", backward_func, [arrays[number] for number in passed], {})
        return checks.gradients(values, arrays[: len(inputs)])

    for output, spec in zip(outputs, declared, strict=True):
        if not is_differentiable(spec):
            output.stop_gradient = True
    append_py_func(forward, backward, inputs, outputs)
    return out


def _variables(value: Any, role: str, origin: Origin) -> list[Any]:
    values = [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]
    for each in values:
        if not isinstance(each, Variable):
            raise origin.error(f"{role} holds {kind_of(each)}, expected variables of the program")
    return values


def _require_fresh(origin: Origin, inputs: list[Any], outputs: list[Any]) -> None:
    """For a name that is taken create_var returns that variable, and backward would read wrong values."""
    taken = {each.name for each in inputs}
    for output in outputs:
        if output.name in taken or any(output.name in op.output_arg_names for op in output.block.ops):
            what = f"output `{output.name}` is already in use, expected a new variable"
            raise origin.error(what, "Give each create_var a name of its own, or none.")
        taken.add(output.name)


def _fitting(
    function: Callable[..., Any], origin: Origin, role: str, offered: Sequence[str], advice: str
) -> Parameters:
    parameters = Parameters(function, origin, role)
    if parameters.required:
        what = f"{role} needs the keyword {listed(parameters.required)}, which py_func cannot pass"
        raise origin.error(what, "Bind it with functools.partial.")
    if misfit := parameters.misfit(offered, optional=len(parameters.positional) - len(parameters.arrays)):
        raise origin.error(f"{role} {misfit}", advice)
    return parameters


def _passed(origin: Origin, inputs: list[Any], outputs: list[Any], skipped: list[Any]) -> list[int]:
    """Which of the inputs, outputs and gradients go to backward. The checks need the skipped ones too."""
    names, left_out = [each.name for each in inputs + outputs], {each.name for each in skipped}
    if strangers := sorted(left_out - set(names)):
        raise origin.error(
            f"skip_vars_in_backward_input has {listed(strangers)}, expected only {listed(names)}"
        )
    kept = [number for number, name in enumerate(names) if name not in left_out]
    return kept + list(range(len(names), len(names) + len(outputs)))
