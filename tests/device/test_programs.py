"""Plans of static Paddle programs, which are made in a process of their own."""

import os

import pytest
from support import run_script

SCRIPT = """
    import paddle
    from paddle.base import core
    from paddle import nn, static

    paddle.enable_static()

    def build(size=-1, side=16, old=False):
        main, startup = static.Program(), static.Program()
        with static.program_guard(main, startup):
            x, y = static.data("x", [size, 3, side, side]), static.data("y", [size, 1], "int64")
            for inputs in (3, *[16] * 23):
                if old:
                    x = static.nn.batch_norm(static.nn.conv2d(x, 16, 1), act="relu")
                else:
                    x = nn.ReLU()(nn.BatchNorm2D(16)(nn.Conv2D(inputs, 16, 1)(x)))
            count = paddle.shape(x)[0]
            pixels = paddle.concat([x, x], 1).transpose([0, 2, 3, 1]).reshape([-1, 32])
            x = nn.functional.relu(nn.Linear(32, 8)(pixels)).reshape([count, -1, 8]).mean(1)
            loss = nn.functional.cross_entropy(x, y)
            test = main.clone(for_test=True) if old else main.clone()
            paddle.optimizer.Adam().minimize(loss)
        return main, startup, test, loss

    def allocator_peak(main, startup, test, loss):
        before = core.host_memory_stat_current_value("Allocated", 0)
        executor = static.Executor(paddle.CPUPlace())
        executor.run(startup)
        feed = {"x": np.ones((48, 3, 16, 16), np.float32), "y": np.zeros((48, 1), np.int64)}
        executor.run(main, feed, [loss])
        peaks = []
        for _ in range(5):  # now and then the executor frees a tensor or two late
            core.host_memory_stat_reset_peak_value("Allocated", 0)
            executor.run(main, feed, [loss])
            peaks.append(core.host_memory_stat_peak_value("Allocated", 0) - before)
        return min(peaks)

    def refusal(*arguments, **options):
        try:
            hr.device.plan(*arguments, **options)
        except (TypeError, ValueError) as error:
            return str(error)

    built = main, startup, test, _ = build()
    text = str(main)
    plan = hr.device.plan(main, batch=2, evaluation=test)
    report = plan.report("16MiB", 48)
    found = {
        "open": plan.peak(48),
        "fixed": hr.device.plan(build(4)[0]).peak(48),
        "fed": hr.device.plan(main, batch={"x": np.ones((48, 1))}).peak(),
        "phases": report.phases,
        "parts": report.parts,
        "layers": list(report.layers),
        "remedies": {remedy.change: remedy.peak for remedy in report.remedies},
        "notes": report.notes,
        "unchanged": text == str(main),
        "refusals": [
            refusal(main),
            refusal(startup, batch=1),
            refusal(build(side=-1)[0], batch=1),
            refusal(main, print),
        ],
        "open sides": hr.device.plan(build(side=-1)[0], batch={"x": np.ones((48, 3, 16, 16))}).peak(),
    }
    with static.scope_guard(static.Scope()):
        found["actual"] = allocator_peak(*built)
    with paddle.pir_utils.OldIrGuard():
        built = main, _, test, _ = build(old=True)
        found["old actual"] = allocator_peak(*built)
        found["old"] = hr.device.plan(main, batch=48, evaluation=test).peak()
    answer(**found)
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    # The counter misses what other threads allocate.
    settings = {"FLAGS_new_executor_serial_run": "1", "OMP_NUM_THREADS": "1"}
    return run_script(tmp_path_factory.mktemp("static"), SCRIPT, env=os.environ | settings)


@pytest.mark.parametrize("form", ["open", "fixed", "fed", "open sides"])
def test_the_peak_is_the_executors(found, form):
    assert found[form] == pytest.approx(found["actual"], rel=0.1)


def test_a_program_of_the_old_ir_is_planned_too(found):
    assert found["old"] == pytest.approx(found["old actual"], rel=0.1)


def test_the_report_has_evaluation_layers_and_remedies(found):
    assert 0 < found["phases"]["evaluation"] < found["phases"]["backward"]
    assert found["parts"]["optimizer"] > found["parts"]["parameters"] > 0
    assert any(name.startswith("batch_norm") for name in found["layers"])
    assert found["remedies"].pop("mixed precision") != found["open"]
    assert [change.rstrip("0123456789") for change in found["remedies"]] == ["batch size "]
    assert all(peak < found["open"] for peak in found["remedies"].values())
    assert not any("Left out" in note for note in found["notes"])
    assert found["unchanged"]


def test_what_is_missing_is_asked_for(found):
    words = (
        "leaves its batch size open",
        "not the startup program",
        "only the batch size",
        "optimizer.minimize",
    )
    assert [part in text for part, text in zip(words, found["refusals"], strict=True)] == [True] * 4
