"""`Step` on two real ranks over gloo. Each framework's scenarios share one pair of processes."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cluster import step_scenarios

from benchmarks import loopback

CASES = [(framework, name) for framework in ("paddle", "torch") for name in step_scenarios.of(framework)]


def settings_for(rank, port, folder):
    return {
        "RANK": str(rank),
        "MEETING": (folder / "meeting").as_uri(),
        "PADDLE_DISTRI_BACKEND": "gloo",
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_MASTER": f"127.0.0.1:{port}",
        "PADDLE_CURRENT_ENDPOINT": f"127.0.0.1:{port + rank}",
        "PADDLE_TRAINER_ENDPOINTS": f"127.0.0.1:{port},127.0.0.1:{port + 1}",
        "MALLOC_MMAP_THRESHOLD_": "65536",  # or malloc keeps what is freed, which would blur the caps
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """For a framework, what each rank reported by scenario, and what it printed."""

    @functools.cache
    def run(framework):
        folder, port = tmp_path_factory.mktemp(framework), loopback.free_port()
        files = [(folder / f"{rank}.json", folder / f"{rank}.log") for rank in range(2)]
        with contextlib.ExitStack() as stack:
            children = []
            for rank, (_, log) in enumerate(files):
                command = [sys.executable, Path(__file__).with_name("step_worker.py"), framework, folder]
                output, settings = stack.enter_context(log.open("w")), settings_for(rank, port, folder)
                child = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | settings)
                children.append(stack.enter_context(child))
                stack.callback(child.kill)
            for child in children:
                child.wait()  # a rank that hangs ends itself
        return [
            (json.loads(report.read_text()) if report.exists() else {}, log.read_text())
            for report, log in files
        ]

    return run


@pytest.mark.parametrize(("framework", "name"), CASES)
def test_on_two_ranks(ranks, framework, name):
    outcomes = [report.get(name, f"not reached:\n{log[-2000:]}") for report, log in ranks(framework)]
    assert outcomes == ["passed"] * 2, "\n".join(outcomes)
