"""1.x programs, unmodified under `headrace run`."""

import json
import re
import shutil
import textwrap

import numpy as np
import pytest
from support import photo, run_command, save


def run(folder, source, *options):
    """The result, and the script's last line as JSON."""
    (folder / "driver.py").write_text(textwrap.dedent(source))
    result = run_command("-m", "headrace", "run", *options, "driver.py", cwd=folder)
    assert result.returncode == 0, result.stderr
    return result, json.loads(result.stdout.splitlines()[-1])


def test_fluid_is_there_under_its_old_names_and_static_only_once_used(tmp_path):
    source = """
    import paddle.fluid.layers as layers
    import json, numpy, paddle
    from paddle.fluid.param_attr import ParamAttr
    from headrace.paddle import fluid

    said = [paddle.fluid is fluid, layers is fluid.layers, paddle.in_dynamic_mode()]
    x = layers.data("x", [1])
    said.append(paddle.in_dynamic_mode())
    out = fluid.default_main_program().current_block().create_var(name="root", shape=[-1, 1], dtype="float32")
    layers.py_func(lambda x: numpy.sqrt(x), x, out)
    for line in (
        "import paddle.fluid.dygraph",
        "from paddle.fluid.layers import lstm",
        "fluid.Executor(fluid.CPUPlace()).run(feed={'x': -numpy.ones((1, 1), 'float32')}, fetch_list=[out])",
    ):
        try:
            exec(line)
        except Exception as error:
            said.append(str(error))
    print(json.dumps(said))
    """
    _, (*facts, module, layer, not_finite) = run(tmp_path, source, "--check-finite")
    assert facts == [True, True, True, False]
    assert module.startswith("paddle.fluid.dygraph is not covered")
    assert layer.startswith("paddle.fluid.layers.lstm is not covered")
    assert "output `root` has nan at index (0, 0)" in not_finite


def test_a_reported_python_op_learns_and_its_slips_are_named(tmp_path, real_data):
    """The variants share a process, each with programs of its own."""
    text = (real_data / "programs/python_op.py").read_text(encoding="utf-8")
    chosen = "backward_func=backward_square_error_cost,"
    variants = {
        "sound": text,
        "unconverted": text.replace(chosen, chosen.replace(",", "1,")),
        "too few": text.replace(chosen, chosen.replace(",", "2,")),
        "left out": text.replace("x=[y_predict, y]", "x=y_predict"),
        "wrong shape": text.replace("return d, -d", "return d.ravel(), -d"),
    }
    for name, variant in variants.items():
        (tmp_path / f"{name}.py").write_text(variant, encoding="utf-8")
    source = f"""
    import json, runpy, numpy, headrace
    from paddle import fluid

    outcomes = {{}}
    for name in {list(variants)}:
        main, startup = fluid.Program(), fluid.Program()
        startup.random_seed = 1
        with fluid.scope_guard(fluid.Scope()), fluid.unique_name.guard(), fluid.program_guard(main, startup):
            try:
                runpy.run_path(name + ".py")
                outcomes[name] = numpy.array(fluid.global_scope().find_var("fc_0.w_0").get_tensor()).item()
            except headrace.OpError as error:
                outcomes[name] = str(error)
    print(json.dumps(outcomes))
    """
    result, outcomes = run(tmp_path, source)
    assert abs(outcomes["sound"] - 3) < 0.15 and abs(outcomes["unconverted"] - 3) < 0.15
    assert result.stdout.count("loss:") == 2 * 500  # no slip got through a step
    assert "there is none for `ipt_b`" in outcomes["too few"]
    assert "nothing is left for `ipt_b`" in outcomes["left out"]
    assert "the gradient for `ipt_a` has shape (1,), expected (1, 1)" in outcomes["wrong shape"]


def test_a_reported_classifier_trains_and_its_saved_model_predicts_the_same(tmp_path, real_data):
    shutil.copytree(real_data / "programs/classifier", tmp_path, dirs_exist_ok=True)
    for number in range(4):
        save(tmp_path / f"images/{number}.jpg", photo(60, 80, number))
    save(tmp_path / "images/grey.jpg", photo(60, 80)[..., 0])
    lines = [f"{number}.jpg\t{number}\n" for number in range(4)]
    (tmp_path / "images/train.list").write_text("".join(lines) + "grey.jpg\t0\n")
    (tmp_path / "images/test.list").write_text("".join(lines[:2]))
    source = """
    import json, runpy
    from paddle import fluid

    script = runpy.run_path("train.py")
    executor, feed = script["exe"], script["feeder"].feed(script["data"])
    (trained,) = executor.run(script["test_program"], feed, [script["model"]])
    with fluid.scope_guard(fluid.Scope()):
        program, (name,), targets = fluid.io.load_inference_model("infer_model", executor)
        (reloaded,) = executor.run(program, {name: feed[name]}, targets)
    print(json.dumps([trained.tolist(), reloaded.tolist()]))
    """
    result, (trained, reloaded) = run(tmp_path, source, "--memory", "256MiB", "--on-error", "drop")
    assert len(re.findall(r"^Test:\d, Cost:\d", result.stdout, re.MULTILINE)) == 10
    assert re.search(r"10 failed samples\n.*caught ValueError.*grey\.jpg", result.stderr)
    assert np.shape(trained) == (2, 10) and trained == reloaded


def test_removed_names_come_back_only_for_a_fluid_program(tmp_path):
    source = """
    import collections, json, numpy as np, paddle
    from PIL import Image

    before = hasattr(Image, "ANTIALIAS")
    paddle.fluid.CPUPlace()
    dtype = np.zeros(1, np.float).dtype.name
    print(json.dumps([before, Image.ANTIALIAS == Image.LANCZOS, dtype, isinstance([], collections.Sized)]))
    """
    assert run(tmp_path, source)[1] == [False, True, "float64", True]


def test_a_program_with_uncovered_names_is_not_started_unless_that_is_allowed(tmp_path):
    source = "print(1)\nimport paddle.fluid as fluid\nfluid.layers.lstm\nfluid.layers.ssd_loss\n"
    (tmp_path / "old.py").write_text(source.replace("\nimport", "; raise SystemExit\nimport"))
    refused = run_command("-m", "headrace", "run", "old.py", cwd=tmp_path)
    allowed = run_command("-m", "headrace", "run", "--allow-uncovered", "old.py", cwd=tmp_path)
    assert (refused.returncode, refused.stdout, allowed.returncode, allowed.stdout) == (1, "", 0, "1\n")
    for result in (refused, allowed):
        assert re.search(r"layers.lstm +old.py:3\n.*layers.ssd_loss +old.py:4\n", result.stderr)


@pytest.mark.skipif(np.__version__.startswith("1."), reason="NumPy 1 has the old rules")
def test_numpy_2s_integer_rule_gets_its_way_out(tmp_path):
    (tmp_path / "old.py").write_text("import numpy, paddle.fluid\nnumpy.zeros(1, 'uint8') + -18")
    result = run_command("-m", "headrace", "run", "old.py", cwd=tmp_path)
    assert result.returncode == 1 and "OverflowError" in result.stderr and "'numpy<2'" in result.stderr
