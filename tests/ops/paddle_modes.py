"""Tests that switch Paddle's modes. `test_paddle.py` runs them in a process of their own."""

import numpy as np
import paddle
import pytest
from ops.cases import (
    CASES,
    SLIPS,
    UNDECLARED,
    Lib,
    assert_explained,
    assert_memory_stays_flat,
    assert_same,
    floats,
    product,
    scaled,
    squared_error,
)

import headrace as hr

LIB = Lib(lambda x: x.astype("float32"), lambda x: x.detach())


def eager(function, arrays, transform=lambda function: function):
    def model(inputs):
        return function(LIB, *inputs)

    inputs = [paddle.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in arrays]
    output = transform(model)(inputs)
    paddle.mean(output * output).backward()
    return [
        output.numpy(),
        *(0 * each.numpy() if each.grad is None else each.grad.numpy() for each in inputs),
    ]


def to_static(function, arrays):
    return eager(function, arrays, lambda model: paddle.jit.to_static(model, full_graph=False))


def full_graph(function, arrays):
    return eager(function, arrays, lambda model: paddle.jit.to_static(model, full_graph=True))


def static(function, arrays):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            feed = {f"x{number}": array for number, array in enumerate(arrays)}
            inputs = [paddle.static.data(name, [-1, *x.shape[1:]], x.dtype.name) for name, x in feed.items()]
            for variable, array in zip(inputs, arrays, strict=True):
                variable.stop_gradient = array.dtype.kind != "f"
            output = function(LIB, *inputs)
            wanted = [each for each in inputs if not each.stop_gradient]
            gradients = iter(paddle.static.gradients(paddle.mean(output * output), wanted))
            fetched = [output, *(each * 0 if each.stop_gradient else next(gradients) for each in inputs)]
            return paddle.static.Executor(paddle.CPUPlace()).run(feed=feed, fetch_list=fetched)
    finally:
        paddle.disable_static()


def old_ir(function, arrays):
    with paddle.pir_utils.OldIrGuard():
        return static(function, arrays)


HAS_PYTHON_OPS = hasattr(paddle.static, "register_op")
in_pir = pytest.mark.skipif(not HAS_PYTHON_OPS, reason="this Paddle's new IR has no Python ops")
MODES = [eager, to_static, pytest.param(full_graph, marks=in_pir), pytest.param(static, marks=in_pir), old_ir]


@pytest.mark.parametrize("mode", [full_graph, static])
def test_a_paddle_without_python_ops_names_the_version_that_has_them(mode, monkeypatch):
    if HAS_PYTHON_OPS:
        monkeypatch.setattr(paddle, "__version__", "3.2.2")
    with pytest.raises(hr.OpError, match=r"in a graph needs Paddle 3\.3 or later"):
        mode(CASES["product"].ours, CASES["product"].inputs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CASES)
def test_gradients_are_paddles_own(name, mode):
    case = CASES[name]
    assert_same(mode(case.ours, case.inputs), eager(case.own, case.inputs))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("slip", SLIPS)
def test_slips_are_explained(slip, mode):
    assert_explained(mode, slip, mode is old_ir)


@in_pir
def test_an_exception_under_paddle_grad_comes_through_and_no_later_error_is_blamed_on_it():
    case, kind, words = SLIPS["exception in backward"]
    x = paddle.to_tensor(floats(3), stop_gradient=False)

    def model(x):
        return case.ours(LIB, x, x).sum()

    loss = paddle.jit.to_static(model, full_graph=True)(x)
    with pytest.raises(SystemError, match=words) as raised:
        paddle.grad(loss, x)
    assert isinstance(raised.value.__cause__, kind)
    with pytest.raises(ValueError) as raised:
        paddle.grad((2 * x).sum(), paddle.to_tensor(1.0, stop_gradient=False))
    assert words not in str(raised.value)


@pytest.mark.parametrize("mode", MODES)
def test_only_a_trace_needs_shapes_declared(mode):
    if mode in (eager, to_static):
        output, *gradients = mode(UNDECLARED.ours, UNDECLARED.inputs)
        assert output.ndim == 1 and not np.any(gradients)
    else:
        with pytest.raises((hr.OpError, SystemError), match=r"(?s)shape \(\d+,\), expected \(4, 3\).*out="):
            mode(UNDECLARED.ours, UNDECLARED.inputs)


@pytest.mark.parametrize("mode", MODES)
def test_sizes_may_follow_the_batch_or_the_values(mode):
    doubled = hr.op(
        lambda x: np.tile(x, (2, 1)), out=lambda x: hr.Spec((2 * x.shape[0], x.shape[1]), x.dtype)
    )
    doubled.backward(lambda x, out, grad: grad[: len(x)] + grad[len(x) :])
    positive = hr.op(lambda x: x[x > 0], out=lambda x: hr.Spec([None], x.dtype))

    @positive.backward
    def _(x, out, grad):
        gradient = np.zeros_like(x)
        gradient[x > 0] = grad
        return gradient

    x = floats(4, 3)
    output, gradient = mode(lambda lib, x: positive(doubled(x)), [x])
    assert_same([output, gradient], [np.tile(x[x > 0], 2), np.maximum(x, 0) * 4 / output.size])


@pytest.mark.parametrize("mode", MODES)
def test_an_output_may_be_empty(mode):
    large = hr.op(lambda x: x[x > 5], out=lambda x: hr.Spec([None], x.dtype))
    large.backward(lambda x, out, grad: None)
    x = floats(12)
    try:
        mode(lambda lib, x: paddle.concat([2 * paddle.masked_select(x, x > 5), x]), [x])
    except RuntimeError as error:
        if "holds no memory" in str(error):
            pytest.skip("in this mode, this Paddle's own operations fail on an empty tensor")
        raise
    assert_same(mode(lambda lib, x: paddle.concat([2 * large(x), x]), [x]), [x, x / 6])


class Linear(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([1, 1], default_initializer=paddle.nn.initializer.Constant(0.0))

    def forward(self, x, y):
        return paddle.mean(squared_error(product(x, self.weight), y))


X = floats(8, 1)


@pytest.mark.parametrize("full", [None, False, pytest.param(True, marks=in_pir)])
def test_a_layer_learns(full):
    model = Linear() if full is None else paddle.jit.to_static(Linear(), full_graph=full)
    optimizer = paddle.optimizer.SGD(1.0, model.parameters())
    for _ in range(20):
        model(paddle.to_tensor(X), paddle.to_tensor(3 * X)).backward()
        optimizer.step()
        optimizer.clear_grad()
    assert model.weight.item() == pytest.approx(3, abs=1e-3)


@in_pir
def test_a_static_program_learns():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), startup := paddle.static.Program()):
            loss = Linear()(*(paddle.static.data(name, [-1, 1], "float32") for name in "xy"))
            paddle.optimizer.SGD(1.0).minimize(loss)
            executor = paddle.static.Executor(paddle.CPUPlace())
            executor.run(startup)
            losses = [
                executor.run(feed={"x": X[n % 2 :], "y": 3 * X[n % 2 :]}, fetch_list=[loss])
                for n in range(20)
            ]
    finally:
        paddle.disable_static()
    assert losses[-1][0] < 1e-6 < 1 < losses[0][0]


def test_what_cannot_work_is_refused():
    x = paddle.to_tensor([1.0], stop_gradient=False)
    with pytest.raises(Exception, match="a derivative of its backward"):
        (gradient,) = paddle.grad(squared_error(x, np.zeros(1, "float32")), x, create_graph=True)
        (gradient + x).backward()
    with pytest.raises(hr.OpError, match="`target` is bfloat16"):
        squared_error(x, x.astype("bfloat16"))
    with pytest.raises(hr.OpError, match="`target` is a list, expected a Paddle tensor"):
        squared_error(x, [1.0])
    with pytest.raises(hr.OpError, match="has dtype uint16"):
        hr.op(lambda x: x.astype("uint16"))(x)


def test_a_change_in_place_does_not_reach_backward():
    output = scaled(paddle.to_tensor([1.0], stop_gradient=False), by=2)
    with pytest.raises(OSError, match="output `out` was changed in place"):
        output.scale_(2).backward()


def test_a_second_backward_pass_works_or_is_refused_but_does_not_crash():
    x = paddle.to_tensor([1.0], stop_gradient=False)
    loss = scaled(x, by=2).sum()
    assert [paddle.grad(loss, x, retain_graph=True)[0].item() for _ in range(2)] == [2, 2]
    loss.backward(retain_graph=True)
    with pytest.raises(Exception, match="through a Python op twice"):
        loss.backward()


def test_memory_stays_flat():
    assert_memory_stays_flat(lambda x, by: scaled(paddle.to_tensor(x, stop_gradient=False), by=by))
    assert_memory_stays_flat(lambda x, by: scaled(paddle.to_tensor(x, stop_gradient=False), by=by).backward())
