"""What is checked before any framework is involved."""

import copy
import functools
import pickle
import sys

import cloudpickle
import numpy as np
import pytest
from ops.cases import floats, product, squared_error
from support import notes

import headrace as hr

X, Y = floats(4, 3), floats(4, 3, seed=1)


def pair(backward=None, **options):
    op = hr.op(lambda guess, target: guess * target, **options)
    if backward:
        op.backward(backward)
    return op


def test_a_message_gives_the_op_its_place_the_argument_and_both_shapes():
    line = sys._getframe().f_lineno + 2

    @hr.op
    def shifted(x, bias):
        return x + bias

    @shifted.backward
    def _(x, bias, out, grad):
        return grad, grad

    with pytest.raises(hr.OpError) as raised:
        shifted.check(X, X[0])
    assert str(raised.value).splitlines() == [
        "op shifted: the gradient for `bias` has shape (4, 3), expected (3,)",
        f"  shifted is defined in {__file__}, line {line}; its backward in {__file__}, line {line + 4}",
        "  A gradient has the shape of its input. "
        "If forward broadcast `bias`, sum over the axes that it gained.",
    ]


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (
            lambda: pair(lambda guess, target, grad: 0),
            r"takes 3 arrays .* no parameter is left for the output's",
        ),
        (lambda: pair(lambda a, b, out, grad, extra: 0), "nothing is left for `extra`"),
        (lambda: pair(lambda a, b, out, grad, *, scale: 0), "constant `scale`, which forward does not have"),
        (lambda: pair("backward"), "backward must be a function, but is a str"),
        (lambda: pair(out=lambda guess: guess), "out= takes 1 array .* no parameter is left for `target`"),
        (lambda: pair(out=(4, 3)), r"out= gave an int, expected hr\.Spec"),
        (lambda: hr.op(lambda scale=1: 0), "forward takes no array"),
        (lambda: hr.op(hr.Spec((), "float32")), r"hr\.op\(out=\.\.\.\)"),
    ],
)
def test_functions_that_do_not_fit_are_refused_when_defined(define, words):
    with pytest.raises(hr.OpError, match=words):
        define()


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ([X], {}, "without `target`"),
        ([X, Y, X], {}, "given 3 arguments, expected `guess`, `target`"),
        ([X, Y], {"guess": X}, "`guess` was given twice"),
        ([X, Y], {"scale": 2}, "no parameter `scale`"),
        ([X, 2.0], {}, "`target` is a float, expected a tensor"),
        ([X, np.array(["a"])], {}, "`target` is of dtype <U1"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(args, kwargs, words):
    squared_error(X, Y)
    with pytest.raises(hr.OpError, match=words):
        squared_error(*args, **kwargs)


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (None, "(?s)output `out` is None, expected a NumPy array.*`return` missing"),
        (1.0, "output `out` is a float"),
        (np.array([None]), "has dtype object"),
        (np.ma.masked_less(X, 0), "is a masked array"),
        ((), "no output"),
        ((X, X), "forward has 2 outputs; backward takes 3 arrays"),
    ],
)
def test_outputs_are_checked(result, words):
    op = hr.op(lambda x: result)
    op.backward(lambda x, out, grad: grad)
    with pytest.raises(hr.OpError, match=words):
        op(X)


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (hr.Spec((4, None, 1), "float32"), r"has shape \(4, 3\), expected \(4, None, 1\)"),
        (lambda a, b: hr.Spec(a.shape, "int32"), "has dtype float32, expected int32"),
        (lambda a, b: (a, b), "returned 1 output, expected 2"),
        (lambda a, b: a.shape, "out= gave an int"),
    ],
)
def test_declared_outputs_hold_in_eager_mode_too(out, words):
    with pytest.raises(hr.OpError, match=words):
        pair(out=out)(X, Y)


@pytest.mark.parametrize("shape", [3, (-1, 2), (1.5,)])
def test_a_spec_needs_a_shape(shape):
    with pytest.raises((TypeError, ValueError), match="a Spec's"):
        hr.Spec(shape, "float32")


@pytest.mark.parametrize(
    ("result", "words"),
    [
        ((X, Y, X), r"returned 3 gradients, expected 2 \(`guess`, `target`\)"),
        (None, "(?s)returned None, expected 2 gradients.*`return` missing"),
        ((X, Y.T), "(?s)`target` has shape.*transposed"),
        ((X, Y.astype("float64")), "`target` has dtype float64, expected float32"),
        ((0, Y), "the gradient for `guess` is an int"),
    ],
)
def test_gradients_are_checked(result, words):
    with pytest.raises(hr.OpError, match=words):
        pair(lambda guess, target, out, grad: result).check(X, Y)


def test_a_masked_element_of_a_gradient_counts_as_zero():
    relu = hr.op(lambda x: np.maximum(x, 0))
    relu.backward(lambda x, out, grad: np.ma.masked_where(x < 0, grad))
    assert relu.check(X).compared == X.size


def test_constants_reach_each_function_that_names_them():
    @hr.op(out=lambda x, times: hr.Spec((len(x.shape) * times,), x.dtype))
    def repeated(x, times=2, *, scale):
        return np.tile(x, times) * scale

    @repeated.backward
    def _(x, out, grad, **constants):
        return grad.sum(keepdims=True) * constants["scale"]

    one = np.ones(1)
    calls = (
        repeated(one, scale=3),
        repeated(one, scale=4),
        repeated(one, 1, scale=4),
        repeated(scale=5, x=one),
    )
    assert [each.tolist() for each in calls] == [[3, 3], [4, 4], [4], [5, 5]]
    assert repeated.check(one, times=3, scale=0.5).compared == 1


def test_a_users_exception_keeps_its_type_and_traceback():
    @hr.op
    def in_place(x):
        x += 1

    with pytest.raises(ValueError, match="read-only") as raised:
        in_place(X)
    assert raised.traceback[-1].name == "in_place"
    assert "forward of op in_place" in notes(raised.value) and "Change a copy" in notes(raised.value)
    assert X.flags.writeable


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.inf, r"(?s)input `x` has inf at index \(1, 0\).*1 of 2 are not.*before this op"),
        (-1.0, r"output `out` has nan at index \(1, 0\)"),
        (0.0, r"the gradient for `x` has inf at index \(1, 0\)"),
    ],
)
def test_the_first_value_that_is_not_finite_is_named_when_asked_for(value, words, monkeypatch):
    x, asked = np.array([[1], [value]]), hr.op(check_finite=True)(lambda x: np.sqrt(x))
    assert hr.op(lambda x: np.sqrt(x))(x).shape == x.shape
    monkeypatch.setenv("HEADRACE_CHECK_FINITE", "1")
    for root in (asked, hr.op(lambda x: np.sqrt(x))):
        root.backward(lambda x, out, grad: grad / (2 * out))
        with pytest.raises(hr.OpError, match=words):
            root.check(x)


def test_any_callable_with_a_signature_will_do():
    class Doubler:
        def __call__(self, x):
            return 2 * x

    for function in (Doubler(), functools.partial(lambda x, by: x * by, by=2)):
        assert hr.op(function)(np.ones(1)) == 2


def test_defaults_reach_backward_but_are_left_to_forward():
    scaled = hr.op(lambda x, by=2, /: x * by)
    scaled.backward(lambda x, out, grad, by: grad * by)
    assert scaled.check(X).compared == X.size


def test_an_op_can_be_copied_and_pickled():
    assert pickle.loads(pickle.dumps(product)) is product
    local = pair(lambda guess, target, out, grad: (grad * target, grad * guess))
    for twin in (copy.deepcopy(local), pickle.loads(cloudpickle.dumps(local))):
        assert twin.check(X, Y).compared == 24


@pytest.mark.parametrize("backward", [lambda grad, a, b, out: None, lambda b, a, out, grad: None])
def test_a_backward_with_the_inputs_in_other_places_is_refused(backward):
    with pytest.raises(hr.OpError, match=r"begin with `\w+`, `a`, expected `a`, `b` as in forward"):
        hr.op(lambda a, b: a * b).backward(backward)


def test_a_spec_has_a_size():
    assert [hr.Spec(shape, "float32").size for shape in ((2, 3), (), (None, 3))] == [6, 1, None]
