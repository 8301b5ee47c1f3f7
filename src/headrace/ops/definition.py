"""An op's functions, and one use of them. This is all that a framework's package sees of an op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace.ops.checks import Array, Checks
from headrace.ops.errors import OpError, Origin, counted, kind_of, listed
from headrace.ops.parameters import Parameters
from headrace.ops.spec import Spec, spec_of

Out = Spec | Sequence[Spec] | Callable[..., Spec | Sequence[Spec]]

_ORDER = "A backward takes the inputs, then the outputs, then one gradient for each output."
_DECLARED = "That is what the op's out= declares."
_UNDECLARED = (
    "A traced op has one output like its first input, unless you declare otherwise: "
    "@hr.op(out=lambda *inputs: hr.Spec(shape, dtype))."
)


class Definition:
    def __init__(self, forward: Callable[..., Any], out: Out | None, check_finite: bool) -> None:
        self.origin = Origin(forward)
        self.forward = forward
        self.parameters = Parameters(forward, self.origin, "forward")
        self.check_finite = check_finite
        self.backward: tuple[Callable[..., Any], Parameters] | None = None
        self.out: tuple[Callable[..., Any], Parameters] | None = None
        self._recent: tuple[int, Mapping[str, Any], Call] | None = None
        if not self.parameters.arrays and not self.parameters.rest:
            advice = "Its inputs are its positional parameters that have no default."
            raise self.origin.error("forward takes no array", advice)
        if out is not None:
            self._set_out(out)

    def set_backward(self, backward: Callable[..., Any]) -> None:
        self.origin.backward_place = Origin(backward).place
        parameters = self._companion(backward, "backward")
        inputs, extra = self.parameters.arrays, len(parameters.arrays) - len(self.parameters.arrays)
        if not parameters.rest and not self.parameters.rest and (extra < 2 or extra % 2):
            offered = _backward_arguments(inputs, max(1, extra // 2))
            raise self.origin.error(f"backward {parameters.misfit(offered)}", _ORDER)
        # Arrays go by position, so with equal shapes another order would give wrong gradients in silence.
        first = parameters.arrays[: len(inputs)]
        if first != inputs and set(inputs) <= set(parameters.arrays):
            what = (
                f"backward's parameters begin with {listed(first)}, expected {listed(inputs)} as in forward"
            )
            raise self.origin.error(what, _ORDER)
        self.backward = backward, parameters
        self._recent = None

    def split(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """A call's inputs and its constants."""
        parameters = self.parameters
        names = parameters.names(len(args))
        if len(args) > len(parameters.positional) and not parameters.rest:
            what = f"it was given {len(args)} arguments, expected {listed(parameters.positional)}"
            raise self.origin.error(what)
        given = {name: args[number] for number, name in enumerate(parameters.positional[: len(args)])}
        for name, value in kwargs.items():
            if name in names:
                raise self.origin.error(f"`{name}` was given twice, by position and by name")
            if name not in parameters.arrays + parameters.constants and not parameters.takes_any_constant:
                known = listed(parameters.arrays + parameters.constants)
                raise self.origin.error(f"it has no parameter `{name}`, only {known}")
            given[name] = value
        if missing := [name for name in parameters.arrays + parameters.required if name not in given]:
            expected = listed(parameters.arrays + parameters.required)
            raise self.origin.error(f"it was called without {listed(missing)}, expected {expected}")
        inputs = [given.pop(name) for name in parameters.arrays] + list(args[len(parameters.positional) :])
        if not inputs:
            raise self.origin.error(f"it was called with no array for `{parameters.rest}`")
        return inputs, given

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Call, Sequence[Any]]:
        """Binding costs more than all the checks, so a call with the same constants as the last is reused."""
        if self._recent:
            count, keywords, call = self._recent
            if len(args) == count and (not (kwargs or keywords) or _identical(kwargs, keywords)):
                return call, args
        inputs, constants = self.split(args, kwargs)
        call = Call(self, len(inputs), constants)
        if len(args) == len(inputs) and kwargs.keys().isdisjoint(self.parameters.arrays):
            self._recent = len(args), kwargs, call
        return call, inputs

    def _set_out(self, out: Out) -> None:
        function = out if callable(out) else lambda *inputs: out
        parameters = self._companion(function, "out=")
        if not callable(out):
            _as_specs(out, self.origin)
        elif not self.parameters.rest and (misfit := parameters.misfit(_quoted(self.parameters.arrays))):
            raise self.origin.error(f"out= {misfit}", "It takes one hr.Spec for each input.")
        self.out = function, parameters

    def _companion(self, function: Callable[..., Any], role: str) -> Parameters:
        parameters = Parameters(function, self.origin, role, self.parameters.constants)
        unknown = [name for name in parameters.required if name not in self.parameters.constants]
        if unknown and not self.parameters.takes_any_constant:
            what = f"{role} needs the constant {listed(unknown)}, which forward does not have"
            raise self.origin.error(what, "Constants come after all the arrays, under forward's names.")
        return parameters


class Call:
    """An op with its constants. Its methods take arrays that they may make read-only."""

    def __init__(self, definition: Definition, count: int, constants: Mapping[str, Any]) -> None:
        self._definition = definition
        self.origin = definition.origin
        self.constants = constants
        self._with_defaults = {**definition.parameters.defaults, **constants}
        self.names = definition.parameters.names(count)
        # The outputs go by backward's names for them, and their number is the one that it can take.
        arrays = definition.backward[1].arrays[count:] if definition.backward else []
        outputs = [] if len(arrays) % 2 else arrays[: len(arrays) // 2]
        self._known_outputs = len(outputs) or -1
        self.checks = Checks(self.origin, self.names, outputs, definition.check_finite)
        for name, value in constants.items():
            if hasattr(value, "stop_gradient") or hasattr(value, "requires_grad") or hasattr(value, "aval"):
                advice = "No gradient could reach it. Inputs are the positional parameters without a default."
                raise self.origin.error(f"the constant `{name}` is {kind_of(value)}", advice)

    def declared(self, inputs: Sequence[Any]) -> Sequence[Spec]:
        """The outputs that a trace is to expect, from anything with a shape and a NumPy dtype."""
        if self._definition.out is None:
            return [spec_of(inputs[0])]
        function, parameters = self._definition.out
        if self._definition.parameters.rest and (misfit := parameters.misfit(_quoted(self.names))):
            raise self.origin.error(f"out= {misfit}", "It takes one hr.Spec for each input.")
        return _as_specs(function(*map(spec_of, inputs), **parameters.own(self._with_defaults)), self.origin)

    def traced_outputs(self, inputs: Sequence[Any]) -> Sequence[Spec]:
        """As `declared`, and also refuses what would only fail once the graph runs."""
        specs = self.declared(inputs)
        if len(specs) != self._known_outputs:
            self._require_backward_to_fit(len(specs), _DECLARED if self._definition.out else _UNDECLARED)
        return specs

    def forward(self, inputs: Sequence[Array], traced: bool = False) -> list[Array]:
        definition, checks = self._definition, self.checks
        declared = self.declared(inputs) if traced or definition.out else None
        if checks.finite:
            checks.finite_inputs(inputs)
        values = checks.run("forward", definition.forward, inputs, self.constants)
        outputs = checks.outputs(values, declared, _DECLARED if definition.out else _UNDECLARED)
        if len(outputs) != self._known_outputs:
            self._require_backward_to_fit(len(outputs), "")
        return outputs

    def backward(self, arrays: Sequence[Array]) -> list[Array | None]:
        """Takes the inputs, the outputs, and the outputs' gradients."""
        checks, count = self.checks, len(self.names)
        if self._definition.backward is None:
            raise checks.no_backward(
                f"Define one with @{self.origin.name}.backward, or stop the gradient of what the op is given."
            )
        function, parameters = self._definition.backward
        if checks.finite:
            checks.finite_arrivals(arrays[(len(arrays) + count) // 2 :])
        values = checks.run("backward", function, arrays, parameters.own(self._with_defaults))
        return checks.gradients(values, arrays[:count])

    def not_a_tensor(self, number: int, value: Any, expected: str) -> OpError:
        what = f"input `{self.names[number]}` is {kind_of(value)}, expected {expected}"
        return self.origin.error(what, "A constant needs a default, or a place after `*` in the signature.")

    def unfit_for_numpy(self, number: int, reason: str) -> OpError:
        what = f"input `{self.names[number]}` is {reason}, which NumPy cannot compute with"
        return self.origin.error(what, "Convert it to an ordinary tensor, such as float32, before the op.")

    def no_second_derivative(self) -> OpError:
        what = "a derivative of its backward was asked for, and NumPy code has none"
        return self.origin.error(what, "Write this part of the model in the framework's own operations.")

    def _require_backward_to_fit(self, outputs: int, advice: str) -> None:
        if not outputs:
            raise self.origin.error("forward has no output, expected at least one array")
        if self._definition.backward:
            misfit = self._definition.backward[1].misfit(_backward_arguments(self.names, outputs))
            if misfit:
                what = f"forward has {counted(outputs, 'output')}; backward {misfit}"
                raise self.origin.error(what, f"{_ORDER} {advice}".strip())


def _as_specs(declared: Any, origin: Origin) -> Sequence[Spec]:
    specs = declared if isinstance(declared, (tuple, list)) else [declared]
    for spec in specs:
        if not isinstance(spec, Spec):
            what = f"out= gave {kind_of(spec)}, expected hr.Spec(shape, dtype) for each output"
            raise origin.error(what)
    return specs


def _identical(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return one.keys() == other.keys() and all(one[name] is other[name] for name in one)


def _quoted(names: Sequence[str]) -> list[str]:
    return [f"`{name}`" for name in names]


def _backward_arguments(inputs: Sequence[str], count: int) -> list[str]:
    outputs = [f"output {number}" for number in range(count)] if count > 1 else ["the output"]
    return [*_quoted(inputs), *outputs, *(f"{output}'s gradient" for output in outputs)]
