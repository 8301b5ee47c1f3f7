import numpy as np
import pytest
from ops.cases import CASES, assorted, floats, product, squared_error

import headrace as hr

X, Y = floats(3, 3), floats(3, 3, seed=1)


def op(forward, backward):
    made = hr.op(forward)
    made.backward(backward)
    return made


def _softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _single_only(x):
    assert x.dtype == np.float32
    return np.sin(x)


SOUND = {
    "softmax": (
        _softmax,
        lambda x, out, grad: out * (grad - (grad * out).sum(-1, keepdims=True)),
        floats(4, 50),
    ),
    "saturated": (lambda x: np.tanh(x), lambda x, out, grad: grad * (1 - out**2), 20 * floats(100)),
    "near a pole": (lambda x: np.log(x), lambda x, out, grad: grad / x, np.array([1e-5, 1, 100])),
    "large": (lambda x: np.sin(x), lambda x, out, grad: grad * np.cos(x), 1000 * X),
    "tiny": (lambda x: x * x, lambda x, out, grad: 2 * grad * x, 1e-2 * X),
    "zeros": (lambda x: np.exp(x), lambda x, out, grad: grad * out, 0 * X),
    "scalar": (lambda x: x * x, lambda x, out, grad: 2 * grad * x, np.array(0.5)),
    "mean": (lambda x: (x * x).mean(), lambda x, out, grad: 2 * grad * x / x.size, floats(30)),
}


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_backward_passes_and_half_of_it_does_not(name, dtype):
    forward, backward, x = SOUND[name]
    x = x.astype(dtype) if dtype != "float16" or name != "near a pole" else x[1:].astype(dtype)
    assert op(forward, backward).check(x).compared == x.size
    with pytest.raises(hr.OpError, match="differs from finite differences"):
        op(forward, lambda *arrays: backward(*arrays) / 2).check(x)


@pytest.mark.parametrize("forward", [_single_only, lambda x: np.sin(x.astype("float32")).astype(x.dtype)])
def test_a_forward_in_single_precision_can_be_checked(forward):
    assert op(forward, lambda x, out, grad: grad * np.cos(x)).check(X).largest_difference < 1e-2
    with pytest.raises(hr.OpError, match=r"backward gives 1\.1 times"):
        op(forward, lambda x, out, grad: 1.1 * grad * np.cos(x)).check(X)


def test_the_report_says_what_was_left_out():
    report = assorted.check(*CASES["assorted"].inputs, power=3)
    assert (report.compared, report.without_gradient) == (12, ("mask",))
    assert "at 256 of 1,000 elements" in str(op(lambda x: -x, lambda x, out, grad: -grad).check(floats(1000)))
    assert product.check(X, Y).elements == squared_error.check(X.tolist(), Y.tolist()).elements == 18
    with pytest.raises(hr.OpError, match="nothing to compare"):
        squared_error.check(np.arange(3), np.arange(3))


@pytest.mark.parametrize(
    ("backward", "name", "cause"),
    [
        (lambda a, b, out, grad: (grad * b, -grad * a), "b", "the sign is wrong"),
        (lambda a, b, out, grad: (grad * b / 9, grad * a), "a", r"constant factor: .* 0\.1111 \(1/9\) times"),
        (lambda a, b, out, grad: (grad * a, grad * b), "[ab]", "the gradients for `a`, `b` are swapped"),
        (lambda a, b, out, grad: (b, grad * a), "a", "does not use the output's gradient"),
        (lambda a, b, out, grad: ((grad * b).T, grad * a), "a", "transposed"),
        (lambda a, b, out, grad: (0 * grad, grad * a), "a", "only zeros"),
        (lambda a, b, out, grad: (np.nan * grad, grad * a), "a", "NaN"),
        (lambda a, b, out, grad: (grad * b * b, grad * a), "a", "the formula"),
    ],
)
def test_the_likely_cause_is_named(backward, name, cause):
    with pytest.raises(hr.OpError, match=f"(?s)the gradient for `{name}` differs.*Likely cause: .*{cause}"):
        op(lambda a, b: a * b, backward).check(X, Y)


def test_the_worst_element_is_given():
    error = np.zeros((3, 3), "float32")
    error[0, 1], error[2, 1] = 0.1, 5
    with pytest.raises(
        hr.OpError, match=r"2 of 9 elements\. The worst is at index \(2, 1\): backward gave [56]\."
    ):
        op(lambda x: x, lambda x, out, grad: grad + error).check(X)


def test_inputs_where_there_is_no_slope_are_blamed():
    with pytest.raises(hr.OpError, match="has a corner there"):
        op(lambda x: np.maximum(x, 0), lambda x, out, grad: grad * (x > 0)).check(np.array([0.0, 1, -1]))
    with pytest.raises(hr.OpError, match="forward is not finite"):
        op(lambda x: np.sqrt(x), lambda x, out, grad: grad).check(np.zeros(2))


@pytest.mark.parametrize("slopes", [(1, 1), (-1, -1), (1, 0), (0, 0)])
def test_a_sparse_gradient_of_a_large_input_is_not_missed(slopes):
    def backward(table, rows, out, grad):
        gradient = np.zeros_like(table)
        gradient[rows] = grad * slopes
        return gradient, None

    looked_up, inputs = op(lambda table, rows: table[rows], backward), (floats(50_000), np.array([5, 7]))
    if slopes == (1, 1):
        assert looked_up.check(*inputs).compared == 256
    else:
        with pytest.raises(hr.OpError, match=r"The worst is at index \([57],\)"):
            looked_up.check(*inputs)


def test_a_random_forward_is_blamed():
    rng = np.random.default_rng(0)
    with pytest.raises(hr.OpError, match="different results for the same inputs"):
        op(lambda x: x * (rng.random(x.shape) > 0.5), lambda x, out, grad: grad).check(floats(50))
