"""Compares an op's backward with finite differences of its forward."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.ops.checks import NUMERIC_KINDS, Array, index_of
from headrace.ops.definition import Call, Definition
from headrace.ops.errors import OpError, listed
from headrace.ops.spec import is_differentiable

# Each element costs four runs of forward, so a larger input is sampled.
_MOST_ELEMENTS = 256


@dataclass(frozen=True)
class Agreement:
    """What a check that passed covered."""

    compared: int
    elements: int
    largest_difference: float
    without_gradient: tuple[str, ...]

    def __str__(self) -> str:
        left_out = (
            f"; backward gives none for {listed(self.without_gradient)}" if self.without_gradient else ""
        )
        return (
            f"backward agrees with finite differences to {self.largest_difference:.1e} "
            f"at {self.compared:,} of {self.elements:,} elements{left_out}"
        )


@dataclass
class _Slopes:
    """Finite differences at some flat positions of one input."""

    positions: Array
    values: Array
    tolerances: Array
    at_corner: Array

    def excess(self, gradient: Array) -> Array:
        """Each difference as a multiple of what is tolerated."""
        excess: Array = np.abs(gradient.ravel()[self.positions] - self.values) / self.tolerances
        return np.where(np.isnan(excess), np.inf, excess)

    def match(self, gradient: Array) -> bool:
        return bool((self.excess(gradient) <= 1).all())


def compare(definition: Definition, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Agreement:
    call, values = definition.bind(args, kwargs)
    inputs = [_as_input(call, number, value) for number, value in enumerate(values)]
    outputs = call.forward(inputs)
    # Random weights stand in for the rest of a model. Ones would hide a backward that ignores them.
    weights = _weights(outputs, seed=0)
    gradients = call.backward([*inputs, *outputs, *weights])
    given = {number: each for number, each in enumerate(gradients) if each is not None and each.size}
    if not given:
        what = f"backward gave no gradient for {listed(call.names)}, so there is nothing to compare"
        raise call.origin.error(what, "Check with floating-point arrays that are not empty.")
    with np.errstate(all="ignore"):
        probe = _Probe(definition, call, inputs, outputs, weights)
        slopes = {number: probe.slopes(number, gradient) for number, gradient in given.items()}
        worst = max(given, key=lambda number: slopes[number].excess(given[number]).max())
        if not slopes[worst].match(given[worst]):
            other = call.backward([*inputs, *outputs, *_weights(outputs, seed=1)])[worst]
            cause = _likely_cause(call, worst, given, slopes, unmoved=np.array_equal(other, given[worst]))  # type: ignore[arg-type]
            raise _disagreement(call, worst, given[worst], slopes[worst], cause)
    return Agreement(
        sum(each.positions.size for each in slopes.values()),
        sum(each.size for each in given.values()),
        max(
            float(np.abs(given[n].ravel()[each.positions] - each.values).max()) for n, each in slopes.items()
        ),
        tuple(
            call.names[n] for n, each in enumerate(inputs) if gradients[n] is None and is_differentiable(each)
        ),
    )


class _Probe:
    """Moves one element at a time: in double precision, if forward keeps to it."""

    def __init__(
        self,
        definition: Definition,
        call: Call,
        inputs: list[Array],
        outputs: list[Array],
        weights: list[Array],
    ) -> None:
        self._forward, self._call = definition.forward, call
        self._weights = _flat(weights).conj()
        coarsest = _coarsest([*inputs, *outputs])
        self._relative = max(3 * coarsest**0.5, 1e-5)
        self._inputs, self._rounding = [each.copy() for each in inputs], coarsest
        double = [_in_double(each) for each in inputs]
        with contextlib.suppress(Exception):  # compiled code may accept only the dtypes that it was given
            results = self._run(double)
            # A result that single precision can hold has probably been through it.
            if (rounding := _coarsest(results)) < coarsest and not _is_single(self._run(_nudged(double))):
                self._inputs, self._rounding = double, rounding
        self._centre = _flat(self._run(self._inputs))
        scale = np.abs(self._centre[np.isfinite(self._centre)]).max(initial=0)
        # Threads may add in another order each time, so this allows for rounding.
        again, slack = _flat(self._run(self._inputs)), self._rounding**0.5 * scale
        if again.shape != self._centre.shape or (np.abs(again - self._centre) > slack).any():
            advice = "Draw random numbers outside the op, and give them to it as an input."
            raise call.origin.error("forward gave different results for the same inputs", advice)

    def slopes(self, number: int, gradient: Array) -> _Slopes:
        array = self._inputs[number]
        positions = self._positions(array, gradient)
        typical = float(np.abs(array[np.isfinite(array)]).sum() / array.size) or 1.0
        values, doubts, corners = np.zeros(positions.size, complex), *np.zeros((2, positions.size))
        for row, position in enumerate(positions):
            step = self._rounding ** (1 / 3) * max(abs(array.flat[position]), typical * self._rounding**0.25)
            for direction in (1, 1j) if array.dtype.kind == "c" else (1,):
                rough, _, _ = self._slope(array, position, direction, 2 * step)
                slope, noise, bend = self._slope(array, position, direction, step)
                values[row] += slope * direction
                doubts[row] += noise + abs(slope - rough)
                corners[row] += bend > 0.2 * abs(slope) + 10 * noise
        scale = np.abs(values[np.isfinite(values)]).max(initial=0)
        tolerances = doubts + self._relative * (np.abs(values) + 0.01 * scale) + np.finfo(float).tiny
        return _Slopes(positions, values if array.dtype.kind == "c" else values.real, tolerances, corners > 0)

    def _positions(self, array: Array, gradient: Array) -> Array:
        """A plain sample would miss a sparse gradient, such as an embedding's."""
        order = np.random.default_rng(0).permutation(array.size)
        if array.size <= _MOST_ELEMENTS:
            return np.sort(order)
        zero = gradient.ravel()[order] == 0
        chosen = [*order[~zero][: _MOST_ELEMENTS // 2], *self._overlooked(array, order[zero])]
        rest = order[~np.isin(order, chosen)][: _MOST_ELEMENTS - len(chosen)]
        return np.sort(np.array([*chosen, *rest]))

    def _overlooked(self, array: Array, positions: Array) -> list[int]:
        """One of these positions that moves the outputs, if any does, found by halving."""

        def matter(some: Array) -> bool:
            before = array.flat[some]
            array.flat[some] = before + self._rounding ** (1 / 3) * np.where(before == 0, 1, before)
            results = _flat(self._run(self._inputs))
            array.flat[some] = before
            return not np.array_equal(results, self._centre, equal_nan=True)

        if not positions.size or not matter(positions):
            return []
        while positions.size > 1:
            first, second = np.array_split(positions, 2)
            positions = first if matter(first) else second
        return list(positions)

    def _slope(
        self, array: Array, position: int, direction: complex, step: float
    ) -> tuple[float, float, float]:
        """The central slope, its rounding error, and how far the slopes on the two sides differ."""
        centre, points, results = array.flat[position], [], []
        for side in (step, -step):
            array.flat[position] = centre + side * direction
            points.append(array.flat[position].item())
            results.append(_flat(self._run(self._inputs)))
        array.flat[position] = centre
        if any(each.shape != self._centre.shape for each in results):
            return np.nan, 0.0, 0.0
        above, below, span = *results, abs(points[0] - points[1])
        moved = above != below
        weights, sizes = self._weights[moved], np.abs(self._weights * self._centre)
        # An output that did not move may have lost the step to rounding.
        size = sizes[moved].sum() if moved.any() else sizes[np.isfinite(sizes)].max(initial=0)
        slope = (weights * (above - below)[moved]).sum().real / span
        bend = abs((weights * (above + below - 2 * self._centre)[moved]).sum().real) * 2 / span
        return slope, 4 * self._rounding * size / span, bend

    def _run(self, inputs: Sequence[Array]) -> list[Array]:
        views = [each.view() for each in inputs]
        return list(
            map(np.asarray, self._call.checks.run("forward", self._forward, views, self._call.constants))
        )


def _likely_cause(
    call: Call, number: int, given: dict[int, Array], slopes: dict[int, _Slopes], unmoved: bool
) -> str:
    gradient, wanted, causes = given[number], slopes[number], []
    got = gradient.ravel()[wanted.positions]
    if not np.isfinite(wanted.values).all():
        return "forward is not finite, or changes shape, near these inputs. Check at others"
    if not np.isfinite(got).all():
        return "backward gives NaN or infinity, as from a division by zero"
    for other, theirs in given.items():
        alike = other != number and theirs.shape == gradient.shape
        if alike and wanted.match(theirs) and slopes[other].match(gradient):
            causes.append(
                f"the gradients for {listed(call.names[n] for n in sorted((number, other)))} are swapped"
            )
    factor = (np.vdot(wanted.values, got) / np.vdot(wanted.values, wanted.values)).real
    if wanted.match(-gradient):
        causes.append("the sign is wrong")
    elif not got.any():
        causes.append("backward gives only zeros")
    elif unmoved:
        causes.append("backward does not use the output's gradient")
    elif got.size > 1 and wanted.match(gradient / factor):
        inverse = f" (1/{1 / factor:.4g})" if 0 < factor < 1 else ""
        causes.append(f"a constant factor: backward gives {factor:.4g}{inverse} times the true gradient")
    elif (
        gradient.ndim > 1
        and gradient.shape[-1] == gradient.shape[-2]
        and wanted.match(gradient.swapaxes(-1, -2))
    ):
        causes.append("the gradient is transposed")
    elif wanted.at_corner[wanted.excess(gradient) > 1].all():
        causes.append("forward has a corner there, where it has no one slope. Check at other inputs")
    return ", or ".join(causes) or "the formula, since no sign, constant factor or swap explains it"


def _disagreement(call: Call, number: int, gradient: Array, slopes: _Slopes, cause: str) -> OpError:
    excess = slopes.excess(gradient)
    differences = np.nan_to_num(np.abs(gradient.ravel()[slopes.positions] - slopes.values), nan=np.inf)
    row = int(np.argmax(np.where(excess > 1, differences, -1)))
    index = index_of(slopes.positions[row], gradient.shape)
    what = (
        f"the gradient for `{call.names[number]}` differs from finite differences at "
        f"{np.count_nonzero(excess > 1)} of {excess.size} elements. The worst is at index {index}: "
        f"backward gave {gradient[index]:.6g}, expected {slopes.values[row]:.6g}"
    )
    return call.origin.error(what, f"Likely cause: {cause}.")


def _as_input(call: Call, number: int, value: Any) -> Array:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value).copy()
    if array.dtype.kind not in NUMERIC_KINDS:
        raise call.not_a_tensor(number, value, "an array of numbers")
    return array


def _weights(outputs: Sequence[Array], seed: int) -> list[Array]:
    rng, weights = np.random.default_rng(seed), []
    for output in outputs:
        real, imaginary = rng.uniform(0.5, 1.5, (2, *output.shape))
        weight = real + 1j * imaginary if output.dtype.kind == "c" else real * is_differentiable(output)
        weights.append(np.array(weight, output.dtype))
    return weights


def _in_double(array: Array) -> Array:
    return array.astype(np.result_type(array, np.float64)) if is_differentiable(array) else array.copy()


def _nudged(arrays: Sequence[Array]) -> list[Array]:
    return [np.asarray(each * (1 + 1e-9) + 1e-12) if is_differentiable(each) else each for each in arrays]


def _is_single(arrays: Sequence[Array]) -> bool:
    values = _flat(arrays)
    return np.array_equal(values, values.astype(np.complex64))


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(each.ravel() for each in arrays if is_differentiable(each))])


def _coarsest(arrays: Sequence[Array]) -> float:
    return max((float(np.finfo(each.dtype).eps) for each in arrays if is_differentiable(each)), default=1.0)
