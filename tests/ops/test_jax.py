import jax
import jax.numpy as jnp
import numpy as np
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
    scaled,
    squared_error,
)

import headrace as hr

LIB = Lib(lambda x: x.astype("float32"), jax.lax.stop_gradient)


def run(function, arrays, transform=lambda function: function):
    def loss(*inputs):
        output = function(LIB, *inputs)
        return (output * output).sum(), output

    wanted = [number for number, array in enumerate(arrays) if array.dtype.kind == "f"]
    gradients, output = transform(jax.grad(loss, wanted, has_aux=True))(*map(jnp.asarray, arrays))
    return jax.block_until_ready([output, *gradients])


def run_jit(function, arrays):
    return run(function, arrays, jax.jit)


@pytest.mark.parametrize("name", CASES)
def test_gradients_are_jaxs_own(name):
    case = CASES[name]
    expected = run_jit(case.own, case.inputs)
    assert_same(run(case.ours, case.inputs), expected)
    assert_same(run_jit(case.ours, case.inputs), expected)


@pytest.mark.parametrize("name", ["product", "assorted"])
def test_vmap_with_one_input_mapped(name):
    def mapped(function):
        return jax.jit(
            lambda first, *rest: jax.vmap(lambda x: function(x, *rest))(jnp.stack([first, 2 * first]))
        )

    case = CASES[name]
    assert_same(run(case.ours, case.inputs, mapped), run(case.own, case.inputs, mapped))


def test_grad_of_vmap():
    guess, target = floats(2, 3), floats(2, 3, seed=1)
    gradient = jax.grad(lambda guess: jax.vmap(squared_error)(guess, target).sum())(guess)
    assert_same([gradient], [2 * (guess - target)])


@pytest.mark.parametrize("mode", [run, run_jit])
@pytest.mark.parametrize("slip", SLIPS)
def test_slips_are_explained(slip, mode):
    assert_explained(mode, slip, keeps_type=mode is run)


def test_only_a_trace_needs_shapes_declared():
    assert run(UNDECLARED.ours, UNDECLARED.inputs)[0].ndim == 1
    with pytest.raises(Exception, match=r"(?s)has shape \(\d+,\), expected \(4, 3\).*out="):
        run_jit(UNDECLARED.ours, UNDECLARED.inputs)


def test_one_complex_backward_serves_jaxs_convention():
    square = hr.op(lambda z: z * z)
    square.backward(lambda z, out, grad: grad * (2 * z).conj())
    z = np.array([1 + 2j], "complex64")
    ours, own = (jax.grad(lambda z, f=f: (f(z) * (2 + 1j)).imag.sum())(z) for f in (square, jnp.square))
    assert_same([ours], [own])
    assert square.check(z).compared == 1


def test_what_cannot_work_is_refused():
    x = jnp.ones(())
    with pytest.raises(hr.OpError, match="a derivative of its backward"):
        jax.grad(jax.grad(squared_error))(x, x)
    with pytest.raises(hr.OpError, match=r"(?s)no forward mode.*jax\.grad"):
        jax.jvp(squared_error, (x, x), (x, x))
    with pytest.raises(hr.OpError, match="JAX must know every size"):
        jax.jit(hr.op(lambda x: x[x > 0], out=hr.Spec([None], "float32")))(x)
    with pytest.raises(hr.OpError, match="`target` is of dtype bfloat16"):
        squared_error(x, x.astype(jnp.bfloat16))
    with pytest.raises(hr.OpError, match="the constant `by` is a jax"):
        jax.jit(hr.op(lambda x, by=1: x))(x, by=2)


def test_memory_stays_flat():
    assert_memory_stays_flat(lambda x, by: scaled(jnp.asarray(x), by=by))
    # JAX takes a millisecond for each of these.
    assert_memory_stays_flat(lambda x, by: jax.vjp(lambda x: scaled(x, by=by), x)[1](x), calls=1000)
