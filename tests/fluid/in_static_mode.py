"""Tests that leave Paddle in static mode. `test_fluid.py` runs them in a process of their own."""

import contextlib
import importlib
import itertools
import pickle
import re
import sys
import time

import numpy as np
import paddle
import pytest
from fluid import more_layers, programs
from fluid.programs import FEED, OLD_MODEL, PROGRAMS, REFERENCE, classifier, flattened, run
from ops.cases import squared_error
from support import notes

import headrace as hr
from headrace.cli.uncovered import first_uncovered
from headrace.paddle import fluid
from headrace.paddle.fluid import layers

CPU = fluid.CPUPlace()
X = np.array([[1], [2], [3]], "float32")


@pytest.fixture(autouse=True)
def fresh_programs():
    with (
        fluid.scope_guard(fluid.Scope()),
        fluid.unique_name.guard(),
        fluid.program_guard(fluid.Program(), fluid.Program()),
    ):
        yield


def started():
    executor = fluid.Executor(CPU)
    executor.run(fluid.default_startup_program())
    return executor


with np.load(REFERENCE) as archive:
    RECORDED = dict(archive)


def assert_as_recorded(title, results):
    np.testing.assert_allclose(flattened(results), RECORDED[title], 1e-4, 1e-5)


@pytest.mark.parametrize("title", PROGRAMS)
def test_values_and_shapes_are_those_of_1_8_5(title):
    assert_as_recorded(title, run(fluid, *PROGRAMS[title]))


@pytest.mark.parametrize("schedule", more_layers.SCHEDULES)
def test_schedules_give_the_rates_of_1_8_5(schedule):
    assert_as_recorded(schedule, programs.run_schedule(fluid, schedule))


@pytest.mark.parametrize("detection", more_layers.DETECTIONS)
def test_detections_are_those_of_1_8_5(detection):
    assert_as_recorded(detection, programs.run_detection(fluid, detection))


@pytest.mark.parametrize("name", dict(programs.OPTIMISERS))
def test_training_goes_on_from_a_checkpoint_of_1_8_5(name):
    file = programs.checkpoint_file(name)
    assert_as_recorded(
        f"resumed {name}", programs.run_from_checkpoint(fluid, name, programs.OLD_CHECKPOINT, file)
    )


def test_every_layer_and_optimiser_is_compared():
    compared = set(re.findall(r"(\w+)\(", " ".join(RECORDED))) | {"Switch"}  # which switched() uses
    readers, random = {"double_buffer", "py_reader", "read_file"}, {"gaussian_random", "uniform_random"}
    assert {*layers.__all__, *fluid.nets.__all__} - compared == {"data", "py_func", *readers, *random}
    assert {name.removesuffix("Optimizer") for name in fluid.optimizer.__all__} <= compared


def predict(folder, **names):
    with fluid.scope_guard(fluid.Scope()):
        executor = fluid.Executor(CPU)
        program, fed, targets = fluid.io.load_inference_model(folder, executor, **names)
        assert fed == ["image"]
        return executor.run(program, {"image": FEED["image"]}, targets)[0]


def test_a_model_saved_by_1_8_5_predicts_the_same():
    np.testing.assert_allclose(predict(OLD_MODEL, params_filename="weights"), RECORDED["saved model"], 1e-5)


@pytest.mark.parametrize("names", [{}, {"model_filename": "model", "params_filename": "weights"}])
def test_a_reloaded_model_predicts_the_same(tmp_path, names):
    image, label = layers.data("image", [2, 5, 5]), layers.data("label", [1], dtype="int64")
    output = classifier(fluid, {"image": layers.dropout(image, 0.5)})
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.Adam(0.1).minimize(layers.mean(layers.cross_entropy(output, label)))
    executor, feed = started(), {name: FEED[name] for name in ("image", "label")}
    executor.run(feed=feed)
    assert fluid.io.save_inference_model(tmp_path / "new", "image", output, executor, **names) == [
        output.name
    ]
    np.testing.assert_array_equal(predict(tmp_path / "new", **names), executor.run(test, feed, [output])[0])
    files = {file.name for file in (tmp_path / "new").iterdir()}
    assert files == set(names.values()) if names else {"__model__", "fc_0.w_0"} < files
    with pytest.raises(ValueError, match="there is no model at"):
        predict(tmp_path)


@pytest.mark.parametrize(("kind", "kept"), [("downgrade_in_infer", 1), ("upscale_in_train", 4 / 3)])
def test_dropout_drops_its_share_in_training(kind, kept):
    output = layers.dropout(fluid.data("x", [None]), 0.25, seed=1, dropout_implementation=kind)
    (values,) = fluid.Executor(CPU).run(feed={"x": np.ones(4000, "float32")}, fetch_list=[output])
    assert np.unique(values) == pytest.approx([0, kept]) and np.mean(values == 0) == pytest.approx(
        0.25, abs=0.05
    )


def test_initialisers_take_their_old_keywords():
    kinds = fluid.initializer
    spreads = {
        kinds.Constant(value=2.0): 0,
        kinds.NumpyArrayInitializer(value=np.eye(100, dtype="float32")): 0.1,
        kinds.Uniform(low=0, high=12**0.5, seed=1): 1,
        kinds.Normal(loc=0.0, scale=3.0, seed=1): 3,
        kinds.Xavier(uniform=False, seed=1): 0.1,
        kinds.MSRA(uniform=True, fan_in=2, seed=1): 1,
    }
    x = layers.data("x", [100])
    for number, kind in enumerate(spreads):
        layers.fc(x, 100, param_attr=fluid.ParamAttr(f"w{number}", initializer=kind))
    started()
    weights = [np.array(fluid.global_scope().find_var(f"w{n}").get_tensor()) for n in range(len(spreads))]
    assert [weight.std() for weight in weights] == pytest.approx(list(spreads.values()), rel=0.05)


def test_every_fetched_scalar_has_an_axis():
    x = fluid.data("x", [None, 1])
    scalars, executor = [layers.mean(x), paddle.mean(x)], fluid.Executor(CPU)
    for return_numpy in (True, False):
        fetched = executor.run(feed={"x": X}, fetch_list=scalars, return_numpy=return_numpy)
        assert [np.array(value).tolist() for value in fetched] == [[2], [2]]


def test_a_fetched_array_of_one_element_is_a_number_and_otherwise_an_array():
    x = fluid.data("x", [None, 1])
    loss, column = fluid.Executor(CPU).run(feed={"x": X}, fetch_list=[layers.mean(x), x * 2])
    assert "%.1f %d %.1f" % (loss, 0 + loss, column[2]) == "2.0 2 6.0"  # noqa: UP031
    assert repr(loss) == "array([2.], dtype=float32)" and type(column.mean()) is np.float32
    assert type(pickle.loads(pickle.dumps(loss))) is np.ndarray
    with pytest.raises(TypeError):
        float(column)


def test_programs_share_weights_only_under_equal_guards():
    def weight(guard):
        with fluid.program_guard(program := fluid.Program()), guard:
            layers.fc(layers.data("x", [1]), 1, bias_attr=False)
        return program.all_parameters()[0].name

    guard = fluid.unique_name.guard
    guards = contextlib.nullcontext(), contextlib.nullcontext(), guard(), guard("D/"), guard("D/")
    assert list(map(weight, guards)) == ["fc_0.w_0", "fc_1.w_0", "fc_0.w_0", "D/D/fc_0.w_0", "D/D/fc_0.w_0"]


def test_a_guard_does_not_make_results_overwrite_each_other():
    x = fluid.data("x", [None, 1])
    with fluid.unique_name.guard():
        inside = [layers.reshape(x, [1, 3]), x + x]
    outside = [layers.reduce_sum(x), x * x]
    fetched = fluid.Executor(CPU).run(feed={"x": X}, fetch_list=inside + outside)
    assert [each.ravel().tolist() for each in fetched] == [[1, 2, 3], [2, 4, 6], [6], [1, 4, 9]]


def test_random_tensors_have_the_spread_that_was_asked_for():
    made = [layers.uniform_random([4000], "float64", 2, 5, 1), layers.gaussian_random([4000], 3, 2, 1)]
    uniform, normal = fluid.Executor(CPU).run(fetch_list=made)
    assert (uniform.dtype, normal.dtype) == ("float64", "float32")
    figures = [uniform.min(), uniform.max(), normal.mean(), normal.std()]
    assert figures == pytest.approx([2, 5, 3, 2], rel=0.05)


@pytest.mark.parametrize("filename", [None, "all"])
def test_params_are_saved_and_loaded_without_the_optimisers_state(tmp_path, filename):
    loss = layers.mean(layers.fc(fluid.data("x", [None, 1]), 1))
    fluid.optimizer.Adam(0.1).minimize(loss)
    executor = started()
    fluid.io.save_params(executor, tmp_path, filename=filename)
    assert {file.name for file in tmp_path.iterdir()} == ({"all"} if filename else {"fc_0.w_0", "fc_0.b_0"})
    first, second = (executor.run(feed={"x": X}, fetch_list=[loss])[0] for _ in range(2))
    fluid.io.load_params(executor, tmp_path, filename=filename)
    assert executor.run(feed={"x": X}, fetch_list=[loss])[0] == first != second
    with pytest.raises(FileNotFoundError, match=r"lacks \d+ of \d+ files"):
        fluid.io.load_persistables(executor, tmp_path)
    with pytest.warns(UserWarning, match="nothing is loaded"):
        fluid.io.load_vars(executor, tmp_path, predicate=lambda variable: False)


@pytest.mark.parametrize("name", ["Adam", "Momentum"])
def test_a_checkpoint_has_the_files_and_resumes_as_1_8_5s_does(tmp_path, name):
    unbroken = programs.run_from_checkpoint(fluid, name, tmp_path, save=True)
    np.testing.assert_array_equal(programs.run_from_checkpoint(fluid, name, tmp_path), unbroken)
    assert_as_recorded(f"resumed {name}", unbroken)
    if name == "Adam":
        theirs = {file.name for file in programs.OLD_CHECKPOINT.iterdir()} - set(dict(programs.OPTIMISERS))
        assert {file.name for file in tmp_path.iterdir()} == theirs


def new_reader(capacity=2):
    reader = layers.py_reader(capacity, [[-1, 2], [-1, 1]], ["float32", "int64"])
    x, label = layers.read_file(layers.double_buffer(reader))
    return reader, [layers.reduce_sum(x), label]


def test_a_py_reader_feeds_its_own_program_and_its_clones_pass_after_pass():
    reader, fetched = new_reader()
    with fluid.program_guard(other := fluid.Program()), fluid.unique_name.guard():
        tester, tested = new_reader()
    reader.decorate_paddle_reader(paddle.batch(lambda: (([n, 1], n) for n in range(3)), 2))
    tester.decorate_tensor_provider(lambda: [(np.full((1, 2), 9, "float32"), np.array([[7]], "int64"))])
    executor = started()
    with pytest.raises(RuntimeError, match="not started"):
        executor.run(fetch_list=fetched)
    for program in (None, fluid.default_main_program().clone(for_test=True)):
        reader.start()
        tester.start()
        steps = [(program, {}, fetched), (other, None, tested), (program, None, fetched)]
        seen = [[each.tolist() for each in executor.run(*step)] for step in steps]
        assert seen == [[[3], [[0], [1]]], [[18], [[7]]], [[3], [[2]]]]
        with pytest.raises(fluid.core.EOFException):
            executor.run(program, fetch_list=fetched)
        reader.reset()
        tester.reset()


def test_a_py_reader_reads_little_ahead_and_raises_its_readers_error():
    numbers = itertools.count()

    def batches():
        for number in numbers:
            yield [([1 / (40 - number), 0], 0)]

    reader, fetched = new_reader(capacity=3)
    reader.decorate_paddle_reader(batches)
    reader.start()
    executor = started()
    executor.run(fetch_list=fetched)
    time.sleep(0.1)
    assert next(numbers) <= 8
    with pytest.raises(ZeroDivisionError):
        for _ in range(40):
            executor.run(fetch_list=fetched)


def test_compiled_programs_train_as_plain_ones_on_one_device_and_refuse_more(monkeypatch):
    weight = fluid.ParamAttr(initializer=fluid.initializer.Constant(1.0))
    loss = layers.mean(layers.fc(fluid.data("x", [None, 1]), 1, param_attr=weight, bias_attr=False))
    test = fluid.default_main_program().clone(for_test=True)
    fluid.optimizer.SGD(0.125).minimize(loss)
    executor, strategy, feed = started(), fluid.BuildStrategy(), {"x": X}
    strategy.fuse_all_optimizer_ops = True
    compiled = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name, strategy)
    trainer = fluid.ParallelExecutor(False, loss.name, exec_strategy=fluid.ExecutionStrategy())
    tester = fluid.ParallelExecutor(False, main_program=test, share_vars_from=trainer)
    losses = executor.run(compiled, [feed], [loss]) + trainer.run([loss.name], feed)
    assert np.ravel([*losses, *tester.run([loss.name], feed)]).tolist() == [2, 1.5, 1]
    with pytest.raises(NotImplementedError, match="2 places"):
        compiled.with_data_parallel(places=[CPU, CPU])
    strategy.gradient_scale_strategy = fluid.BuildStrategy.GradientScaleStrategy.Customized
    with pytest.raises(NotImplementedError, match="Customized"):
        compiled.with_data_parallel(loss.name, strategy)
    monkeypatch.setenv("CPU_NUM", "4")
    with pytest.raises(NotImplementedError, match="CPU_NUM=1"):
        trainer.run([loss.name], feed)


def test_the_check_before_a_run_knows_every_covered_name():
    modules = [module for name, module in sys.modules.items() if name.startswith(fluid.__name__)]
    names = [(module, name) for module in modules for name in vars(module).get("__all__", ())]
    assert len(names) > 200 and all(hasattr(*each) for each in names)
    assert not any(first_uncovered(f"{module.__name__}.{name}") for module, name in names)


def test_a_learning_rate_may_be_a_variable():
    loss = layers.mean(layers.fc(fluid.data("x", [None, 1]), 1, bias_attr="bias"))
    fluid.optimizer.SGD(fluid.data("rate", [1])).minimize(loss, parameter_list=["bias"])
    (bias,) = started().run(feed={"x": X, "rate": np.array([0.25], "float32")}, fetch_list=["bias"])
    assert bias.tolist() == [-0.25]


def test_a_variable_that_was_not_fed_is_named():
    x, label, _ = layers.data("x", [1]), layers.data("label", [1], dtype="int64"), layers.data("unused", [1])
    with pytest.raises(ValueError) as raised:
        fluid.Executor(CPU).run(feed={"x": X}, fetch_list=[layers.cross_entropy(x, label)])
    assert "reads `label`, which `feed` does not have" in notes(raised.value)


def test_the_feeder_names_a_bad_sample():
    feeder = fluid.DataFeeder([layers.data("image", [2]), layers.data("label", [1], dtype="int64")], CPU)
    good = np.zeros(2), 1
    assert np.array(feeder.feed([good, good])["label"]).tolist() == [[1], [1]]
    with pytest.raises(
        TypeError, match=r"sample 1 of the batch is None, expected 2 fields \(`image`, `label`\)"
    ):
        feeder.feed([good, None])
    with pytest.raises(ValueError, match="sample 0 of the batch has 1 field"):
        feeder.feed([good[:1]])
    with pytest.raises(ValueError) as raised:
        feeder.feed([good, (np.zeros(3), 1)])
    assert "`image` has shape (2,) in sample 0, and (3,) in sample 1" in notes(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        "fluid.dygraph",
        "fluid.layers.lstm",
        "fluid.optimizer.Ftrl",
        "fluid.io.DataLoader",
        "from headrace.paddle.fluid import dygraph",
        "from headrace.paddle.fluid.layers import lstm",
        "from headrace.paddle.fluid.optimizer import Ftrl",
        "import headrace.paddle.fluid.contrib.slim",
        "layers.data('words', [1], lod_level=1)",
        "layers.fc(layers.data('x', [1]), 1, act='maxout')",
        "layers.gather(layers.fc(layers.data('x', [1]), 1), layers.data('i', [], dtype='int32'))",
        "layers.swish(layers.data('x', [1]), beta=2)",
    ],
)
def test_what_is_not_covered_says_so(source):
    with pytest.raises((AttributeError, ImportError, NotImplementedError), match="not covered"):
        exec(source)


def test_probing_for_a_name_gets_a_plain_no():
    assert not hasattr(layers, "lstm")
    assert importlib.import_module("headrace.paddle.fluid.param_attr").ParamAttr is fluid.ParamAttr


def new_variable(name="cost", shape=(-1, 1), dtype="float32"):
    return fluid.default_main_program().current_block().create_var(name=name, shape=shape, dtype=dtype)


def forward(guess, target):
    return (guess - target) ** 2


def backward(guess, target, cost, grad):
    return 2 * (guess - target) * grad, None


def train(wire, steps=1):
    """The last loss of a line that is fitted to y = 3x, with `wire(guess, target)` as its cost."""
    x, y = fluid.data("x", [None, 1]), fluid.data("y", [None, 1])
    loss = layers.mean(wire(layers.fc(x, 1, bias_attr=False), y))
    fluid.optimizer.SGD(0.1).minimize(loss)
    executor = started()
    return [executor.run(feed={"x": X, "y": 3 * X}, fetch_list=[loss])[0] for _ in range(steps)][-1]


def with_py_func(forward=forward, backward=backward, **variable):
    return lambda *inputs: layers.py_func(forward, inputs, new_variable(**variable), backward)


@pytest.mark.parametrize("wire", [with_py_func(), squared_error])
def test_a_python_op_learns(wire):
    assert train(wire, steps=10) < 1e-6


def test_py_func_takes_a_scalar_for_shape_1():
    def gradients(*arrays):
        return backward(*arrays)[0] / len(X), None

    assert train(with_py_func(lambda a, b: forward(a, b).mean(), gradients, shape=[1]), steps=10) < 1e-6


def test_py_func_skips_variables_and_gives_zeros_for_an_unused_output():
    def skipping(guess, target, d_cost, d_unused, d_rounded):
        assert not d_unused.any() and not d_rounded.any()
        return backward(guess, target, None, d_cost)

    def wire(*inputs):
        out = [new_variable(), new_variable("unused"), new_variable("rounded", dtype="int64")]
        layers.py_func(lambda a, b: (forward(a, b), a, a.astype("int64")), inputs, out, skipping, out)
        return out[0]

    assert train(wire, steps=10) < 1e-6


def test_py_func_needs_no_backward_where_no_gradient_passes():
    seen = []

    def wire(guess, target):
        layers.py_func(lambda guess: seen.append(guess.shape), guess, None)
        copied = layers.py_func(lambda target: target, target, new_variable("copied"))
        weight = layers.py_func(lambda guess: 0 * guess + 1, guess, new_variable("weight"))
        weight.stop_gradient = True
        return layers.square_error_cost(guess, copied) * weight

    assert train(wire, steps=10) < 1e-6 and seen == [(3, 1)] * 10


@pytest.mark.parametrize(
    ("wire", "words"),
    [
        (
            lambda guess, target: layers.py_func(forward, guess, new_variable()),
            "nothing is left for `target`",
        ),
        (with_py_func(lambda guess: guess), "no parameter is left for variable y"),
        (
            with_py_func(backward=lambda guess, target, grad: 0),
            "no parameter is left for the gradient of `cost`",
        ),
        (lambda a, b: with_py_func()(a, b) + with_py_func()(b, a), "output `cost` is already in use"),
        (with_py_func(shape=None), "output `cost` has no shape"),
        (lambda guess, target: layers.py_func(forward, [guess, X], None), r"x holds a numpy\.ndarray"),
        (
            lambda a, b: layers.py_func(forward, [a, b], new_variable("new"), backward, new_variable()),
            "has `cost`, expected only",
        ),
    ],
)
def test_py_func_refuses_a_misfit_when_wired(wire, words):
    with pytest.raises(hr.OpError, match=words):
        wire(fluid.data("x", [None, 1]), fluid.data("y", [None, 1]))


@pytest.mark.parametrize(
    ("wire", "words"),
    [
        (with_py_func(backward=lambda a, b, cost, grad: grad), "there is none for `target`"),
        (with_py_func(backward=lambda a, b, cost, grad: (grad.ravel(), None)), r"`guess` has shape \(3,\)"),
        (with_py_func(backward=None), "it has no backward"),
        (with_py_func(shape=[-1, 2]), r"output `cost` has shape \(3, 1\), expected \(None, 2\)"),
        (with_py_func(lambda a, b: a.astype("float64")), "output `cost` has dtype float64"),
        (
            lambda a, b: a + with_py_func(dtype=None)(a, b).astype("float32"),
            "expected bool(?=.*makes a bool)",
        ),
        (with_py_func(lambda a, b: None), "output `cost` is None"),
    ],
)
def test_py_func_explains_a_slip_in_the_first_step(wire, words):
    with pytest.raises(hr.OpError, match=rf"(?s){words}.*in_static_mode\.py, line"):
        train(wire)


def test_an_exception_in_a_later_step_keeps_its_type_and_traceback():
    fuse = iter(range(3))

    def failing(guess, target):
        return guess / (1 / (2 - next(fuse)))

    with pytest.raises(ZeroDivisionError) as raised:
        train(with_py_func(failing), steps=3)
    assert raised.traceback[-1].name == "failing"


def test_under_paddles_own_executor_the_text_comes_through():
    cost = layers.py_func(lambda x: x[: int(x.max())], fluid.data("x", [None, 1]), new_variable(shape=[3, 1]))
    executor = paddle.static.Executor(CPU)
    executor.run(feed={"x": X}, fetch_list=[cost])
    with pytest.raises((RuntimeError, hr.OpError), match=r"output `cost` has shape \(2, 1\)"):
        executor.run(feed={"x": X - 1}, fetch_list=[cost])


def test_an_exit_from_a_later_step_is_an_exit():
    fuse = iter(range(2))
    with pytest.raises(SystemExit):
        train(with_py_func(lambda guess, target: sys.exit() if next(fuse) else guess), steps=2)
