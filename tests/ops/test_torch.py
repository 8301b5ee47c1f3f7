import numpy as np
import pytest
import torch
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
from torch._subclasses import FakeTensorMode

import headrace as hr
from headrace.core import versions

LACK = versions.lack("torch", torch.__version__, "hr.op in a graph")
in_graph = pytest.mark.skipif(LACK is not None, reason=f"the compiler cannot trace it: {LACK}")
LIB = Lib(torch.Tensor.float, torch.Tensor.detach)


def compiled(function, **options):
    torch._dynamo.reset()
    return torch.compile(function, backend="aot_eager", **options)


def run(function, arrays, transform=lambda function: function):
    inputs = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    output = transform(lambda *inputs: function(LIB, *inputs))(*inputs)
    (output * output).sum().backward()
    return [output.detach(), *(0 * each.detach() if each.grad is None else each.grad for each in inputs)]


def run_compiled(function, arrays):
    return run(function, arrays, lambda function: compiled(function, fullgraph=not LACK))


@pytest.mark.parametrize("mode", [run, run_compiled])
@pytest.mark.parametrize("name", CASES)
def test_gradients_are_torchs_own(name, mode):
    case = CASES[name]
    assert_same(mode(case.ours, case.inputs), run(case.own, case.inputs))


@pytest.mark.parametrize("mode", [run, run_compiled])
@pytest.mark.parametrize("slip", SLIPS)
def test_slips_are_explained(slip, mode):
    assert_explained(mode, slip, keeps_type=mode is run or slip != "an input left out")


@in_graph
def test_only_a_trace_needs_shapes_declared():
    assert run(UNDECLARED.ours, UNDECLARED.inputs)[0].ndim == 1
    with pytest.raises(hr.OpError, match=r"(?s)has shape \(\d+,\), expected \(4, 3\).*out="):
        run_compiled(UNDECLARED.ours, UNDECLARED.inputs)


@in_graph
def test_one_compiled_function_follows_changing_sizes_and_constants():
    function = compiled(lambda a, b, by: scaled(product(a, b), by=by), fullgraph=True)
    for rows, by in ((2, 0.5), (3, 1.5), (5, 1.5)):
        a, b = torch.rand(rows, 4), torch.rand(4, 2)
        assert_same([function(a, b, by)], [a @ b * by])


@in_graph
def test_a_compiled_size_may_depend_on_the_values():
    positive = hr.op(lambda x: x[x > 0], out=lambda x: hr.Spec([None], x.dtype))
    function = compiled(lambda x: positive(x) * 2, fullgraph=True)
    assert [function(torch.tensor(x)).tolist() for x in ([1.0, -1.0], [2.0, 3.0])] == [[2], [4, 6]]


def test_an_older_compiler_runs_the_op_outside_the_graph_and_names_the_version_needed(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1"))
    with pytest.warns(UserWarning, match=r"needs torch 2\.\d+ or later, and this is 2\.4\.1"):
        assert compiled(lambda x: scaled(x + 1, by=2) + 1)(torch.ones(1)).item() == 5


def test_an_array_constant_is_not_frozen_into_a_graph():
    shifted = hr.op(lambda x, *, by: x + by)
    function = compiled(lambda x, by: shifted(x, by=by))
    results = [function(torch.zeros(1), np.full(1, by, "float32")).item() for by in (1, 2)]
    assert results == [1, 2]


def test_no_numpy_is_traced_where_the_compiler_gives_up_on_a_caller():
    seen = []

    @hr.op
    def watched(x):
        seen.append((torch.compiler.is_compiling(), x.flags.writeable))
        return x + 1

    caller = torch.compiler.disable(lambda x: watched(x), recursive=False)
    assert compiled(lambda x: caller(x) * 2)(torch.ones(1)).item() == 4
    assert seen == [(False, False)]


def test_tensors_without_values_get_shapes():
    with FakeTensorMode():
        assert product(torch.empty(4, 3), torch.empty(3, 5)).shape == (4, 5)
    assert product(torch.empty(4, 3, device="meta"), torch.empty(3, 5, device="meta")).shape == (4, 5)


def test_results_share_memory_with_nothing():
    buffer = np.zeros(3, "float32")
    both = hr.op(lambda a, b: (a, np.add(a, b, out=buffer), b[::-1]))
    both.backward(lambda a, b, x, y, z, dx, dy, dz: (twice := dx + dy, twice))
    a, b = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    outputs = both(a, b)
    sum(outputs).sum().backward()
    addresses = [each.data_ptr() for each in (a, b, a.grad, b.grad, *outputs)] + [buffer.ctypes.data]
    assert len(set(addresses)) == len(addresses)


def test_numpy_arrays_may_stand_beside_tensors():
    guess, target = torch.zeros(3, requires_grad=True), floats(3)
    squared_error(target, guess).sum().backward()
    assert_same([guess.grad], [-2 * target])
    assert target.flags.writeable


def test_what_cannot_work_is_refused():
    x = torch.ones(3, requires_grad=True)
    (gradient,) = torch.autograd.grad(squared_error(x, torch.zeros(3)).sum(), x, create_graph=True)
    with pytest.raises(hr.OpError, match="a derivative of its backward"):
        (gradient.sum() + x.sum()).backward()
    with pytest.raises(hr.OpError, match=r"(?s)torch\.func.*Use \.backward"):
        torch.func.vmap(squared_error)(x, x)
    with pytest.raises(hr.OpError, match=r"`target` is torch\.bfloat16"):
        squared_error(x, x.bfloat16())
    with pytest.raises(hr.OpError, match="`target` is a float, expected a torch tensor"):
        squared_error(x, 1.0)
    with pytest.raises(hr.OpError, match=r"the constant `bias` is a torch\.Tensor"):
        hr.op(lambda x, bias=None: x)(x, x)


def test_memory_stays_flat():
    assert_memory_stays_flat(lambda x, by: scaled(torch.tensor(x, requires_grad=True), by=by))
    assert_memory_stays_flat(
        lambda x, by: scaled(torch.tensor(x, requires_grad=True), by=by).sum().backward()
    )
