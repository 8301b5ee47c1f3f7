"""For `make test-gpu`. Nothing here imports a framework, so one that is absent only skips its tests."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

DEVICE = os.environ.get("HEADRACE_TEST_DEVICE")
ON_GPU, MiB, FRAMEWORKS = DEVICE == "gpu", 1 << 20, ("torch", "paddle", "jax")
SECONDS = 150

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not DEVICE, reason="make test-gpu runs it")]


@functools.cache
def run(check, framework):
    command = [sys.executable, Path(__file__).with_name("checks.py"), check, framework, DEVICE]
    result = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.rpartition("\nRESULT ")[2].splitlines()[0])


def figures_of(check, framework):
    if reason := run("presence", framework)["reason"]:
        pytest.skip(reason)
    return run(check, framework)


def test_some_framework_can_use_the_device():
    assert not all(reasons := [run("presence", name)["reason"] for name in FRAMEWORKS]), reasons


@pytest.mark.parametrize("plan", ["in place", "a map's own arrays", "padded", "on_device"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_batches_reach_a_busy_device_whole_and_within_the_budget(framework, plan):
    found = figures_of("handoff", framework)["plans"][plan]
    assert found["error"] < 1e-5 and found["on_gpu"] == ON_GPU and found["held"] <= 96 * MiB
    assert found["pinned"] in (range(1, 15) if ON_GPU and framework != "jax" else [0])


@pytest.mark.parametrize("framework", FRAMEWORKS[:2])
def test_the_drop_in_gives_the_right_batches(framework):
    assert figures_of("handoff", framework)["drop_in_error"] == 0


@pytest.mark.parametrize("framework", FRAMEWORKS[:2])
def test_a_step_survives_running_out(framework):
    found = figures_of("step", framework)
    assert found["explained"]["gpu"] == (0 if ON_GPU else None) and found["explained"]["in_use"] is not None
    assert found["retries"] > 0 and found["difference"] < 1e-4 < found["moved"]
    if ON_GPU:
        assert found["explained"]["asked"] == pytest.approx(1024 * MiB, rel=0.01)
        assert found["reserved"] <= 512 * MiB and "too late" in found["late"]


@pytest.mark.parametrize("framework", FRAMEWORKS[:2])
def test_the_plan_predicts_the_allocators_peak(framework):
    found = figures_of("plan", framework)
    assert found["predicted"] == pytest.approx(found["actual"], rel=0.25)


@pytest.mark.skipif(not ON_GPU, reason="JAX has no limit on a CPU")
def test_jax_grows_up_to_the_limit():
    pytest.importorskip("pynvml", reason="JAX's limit needs nvidia-ml-py")
    found = figures_of("jax_limit", "jax")
    assert (found["gpu"], found["bytes_limit"]) == (0, pytest.approx(512 * MiB, rel=0.05))
