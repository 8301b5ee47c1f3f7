"""Ops defined once, each with its inputs and its equivalent in a framework's own operations."""

import re
from collections import namedtuple

import numpy as np
import psutil
import pytest
from support import MiB

import headrace as hr


@hr.op
def squared_error(guess, target):
    return (guess - target) ** 2


@squared_error.backward
def _(guess, target, out, grad):
    d = 2 * (guess - target) * grad
    return d, -d


@hr.op(out=lambda a, b: hr.Spec((a.shape[0], b.shape[1]), a.dtype))
def product(a, b):
    return a @ b


@product.backward
def _(a, b, out, grad):
    return grad @ b.T, a.T @ grad


@hr.op(out=lambda x, steps, mask: (x, hr.Spec((), x.dtype), hr.Spec(x.shape[:1], "int64"), x))
def assorted(x, steps, mask, *, power, shift=0.5):
    """Integer input, constants, a scalar, an integer output, an unused output and a gradient of None."""
    assert all(type(each) is np.ndarray and not each.flags.writeable for each in (x, steps, mask))
    return x**power * steps.astype(x.dtype) + shift, (x * mask).sum(), x.argmax(1), np.exp(x)


@assorted.backward
def _(x, steps, mask, raised, total, best, unused, d_raised, d_total, d_best, d_unused, power):
    assert all(type(each) is np.ndarray and not each.flags.writeable for each in (x, total, best, d_total))
    assert d_best.shape == best.shape and not d_best.any()
    slope = power * x ** (power - 1) * steps.astype(x.dtype)
    return d_raised * slope + d_total * mask + d_unused * unused, None, None


@hr.op
def total(*parts):
    return sum(parts)


@total.backward
def _(*arrays):
    return arrays[-1:] * (len(arrays) - 2)


weighted = hr.op(lambda x, weights: x * weights)
weighted.backward(lambda x, weights, out, grad: (grad * weights, None))


def _assorted(lib, x, steps, mask):
    raised, masked, best, _ = assorted(x, steps, mask, power=3)
    return raised * masked + lib.cast(best).mean()


def _own_assorted(lib, x, steps, mask):
    return (x**3 * lib.cast(steps) + 0.5) * (x * lib.stop(mask)).sum() + lib.cast(x.argmax(1)).mean()


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype("float32")


Lib = namedtuple("Lib", "cast stop")
Case = namedtuple("Case", "ours own inputs")
CASES = {
    "squared_error": Case(
        lambda lib, a, b: squared_error(a, b),
        lambda lib, a, b: (a - b) ** 2,
        [floats(4, 3), floats(4, 3, seed=1)],
    ),
    "product": Case(lambda lib, a, b: product(a, b=b), lambda lib, a, b: a @ b, [floats(4, 3), floats(3, 5)]),
    "assorted": Case(
        _assorted, _own_assorted, [floats(4, 3), np.arange(12).reshape(4, 3), floats(4, 3, seed=1)]
    ),
    "none_for_a_computed_input": Case(
        lambda lib, a, b: weighted(a, 2 * b),
        lambda lib, a, b: a * lib.stop(2 * b),
        [floats(4, 3), floats(4, 3, seed=1)],
    ),
    "repeated_input": Case(
        lambda lib, a, b: total(a, b, a) * a,
        lambda lib, a, b: (a + b + a) * a,
        [floats(4, 3), floats(4, 3, seed=1)],
    ),
}


def slipping(forward=lambda guess, target: guess * target, backward=None, **options):
    op = hr.op(forward, **options)
    if backward:
        op.backward(backward)
    return Case(lambda lib, a, b: op(a, b), None, [floats(4, 3), floats(4, 3, seed=1)])


def _sound(guess, target, out, grad):
    return grad * target, grad * guess


def _fail(*arrays):
    raise ZeroDivisionError("the user's own words")


def _write(guess, target):
    guess += 1


# Each is a case, the exception, and its words.
SLIPS = {
    "gradient of the wrong shape": (
        slipping(backward=lambda guess, target, out, grad: (grad, grad[:1])),
        hr.OpError,
        r"the gradient for `target` has shape \(1, 3\), expected \(4, 3\)",
    ),
    "one gradient too few": (slipping(backward=lambda *arrays: arrays[-1]), hr.OpError, "none for `target`"),
    "no backward": (slipping(), hr.OpError, "it has no backward"),
    "output of the wrong dtype": (
        slipping(lambda guess, target: guess.astype("float64"), _sound, out=lambda guess, target: guess),
        hr.OpError,
        "output `out` has dtype float64, expected float32",
    ),
    "an input left out": (slipping(lambda guess, target, weight: guess), hr.OpError, "without `weight`"),
    "exception in forward": (slipping(_fail, _fail), ZeroDivisionError, "the user's own words"),
    "exception in backward": (slipping(backward=_fail), ZeroDivisionError, "the user's own words"),
    "writing to an input": (slipping(_write, _sound), ValueError, "read-only"),
}
UNDECLARED = slipping(lambda guess, target: guess[guess > 0], lambda guess, target, out, grad: (None, None))


def assert_same(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        result, wanted = np.asarray(result), np.asarray(wanted)
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


def assert_explained(run, slip, keeps_type):
    case, kind, words = SLIPS[slip]
    with pytest.raises(kind if keeps_type else Exception) as raised:
        run(case.ours, case.inputs)
    text = str(raised.value)
    assert re.search(words, text), text
    assert kind is not hr.OpError or "cases.py, line" in text


@hr.op
def scaled(x, *, by):
    return x * by


@scaled.backward
def _(x, out, grad, *, by):
    return grad * by


def assert_memory_stays_flat(step, calls=10_000):
    """`step` takes an array and a new constant. Keeping one array a call would take 16 MiB in 1,000."""
    array, process = np.ones(4096, "float32"), psutil.Process()
    for number in range(-100, calls):
        if number == 0:
            before = process.memory_info().rss
        step(array, float(number))
    assert process.memory_info().rss - before < 8 * MiB
