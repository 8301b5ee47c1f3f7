"""`headrace plan SCRIPT`, and the remedies that it gives a fluid program."""

import json
import os
import re

import psutil
import pytest
from support import run_command, run_script, wait_until

FLUID = """
import atexit, subprocess, sys
import numpy as np
import paddle.fluid as fluid

print("building")
size, side = map(int, sys.argv[1:])
reader = fluid.layers.py_reader(2, [[-1, 3, side, side]], ["float32"])
x = fluid.layers.conv2d(fluid.layers.read_file(reader), 8, 1)
x = fluid.layers.resize_nearest(fluid.layers.relu(x), scale=2)
loss = fluid.layers.mean(fluid.layers.relu(x))
test = fluid.default_main_program().clone(for_test=True)
fluid.optimizer.SGD(0.1).minimize(loss)
executor = fluid.Executor(fluid.CUDAPlace(0))
executor.run(fluid.default_startup_program())
reader.decorate_tensor_provider(lambda: ([np.ones((size, 3, side, side), "float32")] for _ in range(9)))
reader.start()
executor.run(test, fetch_list=[loss])
print("worker", subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid)
atexit.register(open, "saved at exit", "w")
try:
    executor.run(fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel(loss.name))
    open("saved after the step", "w")
finally:
    open("saved finally", "w")
"""
STATIC = """
import numpy as np, paddle

paddle.enable_static()
paddle.set_device("gpu")
x = paddle.static.data("x", [-1, 4, -1, -1])
model = paddle.nn.Conv2D(4, 64, 1)
optimizer = paddle.optimizer.SGD(0.1, model.parameters())
model, optimizer = paddle.amp.decorate(model, optimizer, level="O1")
scaler = paddle.amp.GradScaler()
with paddle.amp.auto_cast():
    loss = paddle.nn.functional.relu(model(x)).mean()
scaler.minimize(optimizer, scaler.scale(loss))
executor = paddle.static.Executor()
executor.run(paddle.static.default_startup_program())
executor.run(feed={"x": np.ones((4, 4, 32, 32), "float32")})
"""
EAGER = """
import torch
torch.ones(1, requires_grad=True).sum().backward()
open("saved", "w")
"""


def plan(folder, source, *arguments):
    (folder / "train.py").write_text(source)
    result = run_command("-m", "headrace", "plan", "train.py", *arguments, cwd=folder)
    assert os.listdir(folder) == ["train.py"]
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_fluid_script_is_planned_from_its_first_step_and_goes_no_further(tmp_path):
    result = plan(tmp_path, FLUID, "--memory", "4MiB", "--json", "--", 6, 64)
    assert result.returncode == 1, result.stderr
    report, enlarged = json.loads(result.stdout), 6 * 8 * 128 * 128 * 4
    assert report["batch_size"] == 6
    assert 3 * enlarged < report["peak"] < 4 * enlarged  # a result, and the gradients before and after it
    assert [remedy["change"] for remedy in report["remedies"]][:2] == [
        "batch size 2",
        "3 batches of 2 an update",
    ]
    assert "count batches, not updates: multiply their steps by 3" in report["remedies"][1]["how"]
    assert not any("Step" in remedy["how"] for remedy in report["remedies"])
    assert wait_until(lambda: has_ended(int(re.search(r"worker (\d+)", result.stderr)[1])))


def test_a_static_script_for_a_gpu_is_planned_in_its_own_precision_and_fed_size(tmp_path):
    result = plan(tmp_path, STATIC, "--memory", "1GiB", "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["layers"]["conv2d_0"] == pytest.approx(4 * 64 * 32 * 32 * 4, rel=0.55)
    assert "mixed precision in float16" in " ".join(report["notes"])
    assert "planned as it was fed, [4, 32, 32]" in " ".join(report["notes"])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (EAGER, "train.py trains an eager model"),
        ("import sys; sys.exit(3)", "train.py exited with 3 before it ran a program that trains"),
        ("open('data.txt')", "    open('data.txt')\nFileNotFoundError"),
    ],
)
def test_a_script_without_such_a_step_is_refused(tmp_path, source, words):
    result = plan(tmp_path, source)
    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr


REMEDIES = """
    import paddle
    from paddle.base import core
    from paddle.static.amp import fp16_lists
    from headrace.paddle import fluid

    def build(change="", depth=12, is_residual=True):
        main, startup = fluid.Program(), fluid.Program()
        with fluid.unique_name.guard(), fluid.program_guard(main, startup):
            x = fluid.layers.conv2d(fluid.layers.data("x", [3, 16, 16]), 16, 1)
            for _ in range(depth):
                y = fluid.layers.batch_norm(fluid.layers.conv2d(x, 16, 1, bias_attr=False), act="relu")
                x = x + y if is_residual else y
            if is_residual:
                x = fluid.layers.resize_nearest(x, scale=2)  # which Paddle cannot translate to the new IR
            loss = fluid.layers.mean(fluid.layers.fc(x, 2))
            names = {"paddle": paddle, "optimizer": fluid.optimizer.Momentum(0.01, 0.9)}
            exec(change, names)
            names["optimizer"].minimize(loss)
        return main, startup

    def allocator_peak(size, main, startup):
        before = core.host_memory_stat_current_value("Allocated", 0)
        executor, peaks = fluid.Executor(fluid.CPUPlace()), []
        with fluid.scope_guard(scope := fluid.Scope()):
            executor.run(startup)
            for _ in range(4):
                core.host_memory_stat_reset_peak_value("Allocated", 0)
                executor.run(main, {"x": np.ones((size, 3, 16, 16), np.float32)})
                peaks.append(core.host_memory_stat_peak_value("Allocated", 0) - before)
        kept.append((scope, executor))
        later.append(min(peaks[1:]))
        return min(peaks)  # after the first run, a thread frees tensors, and may be late

    kept, later, plain = [], [], hr.device.plan(build()[0], batch=32)
    smaller, merged, mixed, recomputed = plain.report(plain.peak() * 2 // 3).remedies
    found = {
        "plain": (plain.peak(), allocator_peak(32, *build())),
        "smaller": (smaller.peak, allocator_peak(int(smaller.change.split()[-1]), *build())),
        "merged": (merged.peak, allocator_peak(int(merged.change.split()[3]), *build(merged.how))),
        "recomputed": (recomputed.peak, allocator_peak(32, *build(recomputed.how))),
        "decorated": (mixed.peak, hr.device.plan(build(mixed.how)[0], batch=32).peak()),
    }
    found["replanned"] = []
    for shape in ((3, False), (5, False), (9, False), (4, True), (12, True)):
        remedy = hr.device.plan(build("", *shape)[0], batch=32).report("1GiB").remedies[-1]
        changed = hr.device.plan(build(remedy.how, *shape)[0], batch=32)
        found["replanned"].append((remedy.peak, changed.peak()))
    # As on a GPU, Paddle now really casts. No kernel could run that here, but its types give its sizes.
    fp16_lists._get_unsupported_list = lambda dtype: (set(), set())
    cast = build(mixed.how)[0]
    assert any(op.type == "cast" for op in cast.global_block().ops)
    from headrace.paddle import device
    device.declared_precision = lambda program: None
    answer(**found, recomputed_later=later[-1], mixed=(mixed.peak, hr.device.plan(cast, batch=32).peak()))
"""


@pytest.fixture(scope="module")
def peaks(tmp_path_factory):
    # The counter misses what other threads allocate.
    settings = {"FLAGS_new_executor_serial_run": "1", "OMP_NUM_THREADS": "1"}
    return run_script(tmp_path_factory.mktemp("remedies"), REMEDIES, env=os.environ | settings)


@pytest.mark.parametrize("remedy", ["plain", "smaller", "merged", "recomputed", "decorated", "mixed"])
def test_a_remedy_applied_as_written_gives_its_figure(peaks, remedy):
    promised, found = peaks[remedy]
    assert promised == pytest.approx(found, rel=0.1)
    assert remedy == "plain" or promised < 0.7 * peaks["plain"][0]


def test_recomputation_promises_what_the_changed_programs_plan_says(peaks):
    promised, planned = zip(*peaks["replanned"], strict=True)
    assert promised == pytest.approx(planned, rel=0.02)


def test_recomputation_still_saves_once_the_executor_may_reorder(peaks):
    assert peaks["recomputed_later"] < 0.9 * peaks["plain"][0]
