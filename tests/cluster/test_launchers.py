"""Two real processes, whose loaders are told nothing about ranks."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from cluster import train_ranks
from pages import lay_out
from support import ROOT, finish, linux_only, run_command, run_script

from benchmarks.loopback import free_port

LAUNCHERS = {
    "torch": ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port={}"],
    "paddle": [
        "paddle.distributed.launch",
        "--nproc_per_node=2",
        "--host=127.0.0.1",
        "--master=127.0.0.1:{}",
    ],
}


def outcomes_of(commands, folder):
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    options["env"] = os.environ | {"OMP_NUM_THREADS": "1"}
    children = [subprocess.Popen([sys.executable, *command], **options) for command in commands]
    for child, (output, _) in zip(children, list(map(finish, children)), strict=True):
        assert child.returncode == 0, output
    outcomes = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]
    assert [outcome["steps"] for outcome in outcomes] == [3, 3]
    assert sorted(outcomes[0]["seen"] + outcomes[1]["seen"]) == sorted([*range(21)] * 2)
    return outcomes


@pytest.mark.parametrize("framework", LAUNCHERS)
def test_two_ranks_train_to_the_weights_of_one_process(tmp_path, framework):
    launcher = [word.format(free_port()) for word in LAUNCHERS[framework]]
    for outcome in outcomes_of([["-m", *launcher, train_ranks.__file__, framework, tmp_path]], tmp_path):
        np.testing.assert_allclose(outcome["weights"], train_ranks.alone(10), rtol=1e-5)


def test_the_docs_examples_run_under_torchrun(tmp_path):
    lay_out(tmp_path, ROOT / "docs/scaling.md")
    with open(tmp_path / "page.py", "a") as page:
        page.write("distributed.barrier(); import os; os._exit(0)  # see train_ranks.py")
    launcher = [word.format(free_port()) for word in LAUNCHERS["torch"]]
    result = run_command("-m", *launcher, "page.py", cwd=tmp_path, env={"PYTHONUNBUFFERED": "1"})
    assert result.returncode == 0 and "rank 1 of 2 made 5 steps" in result.stdout, result.stderr


def test_jaxs_processes_divide_an_epoch_and_make_global_arrays(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    port = str(free_port())
    commands = [[train_ranks.__file__, "jax", tmp_path, port, process] for process in "01"]
    for outcome in outcomes_of(commands, tmp_path):
        # Five samples a process are filled up to six, for its two devices, and so is the last step's one.
        assert outcome["global"] == [[batch["n"].tolist(), 12] for batch in train_ranks.plan(10)]
        assert outcome["whole"] == [batch["n"].tolist() for batch in train_ranks.plan(4)[:2]]
        assert len(outcome["errors"]) == 5 and max(outcome["errors"]) < 1e-5
        assert "2 ranks load different samples" in outcome["refusal"]


@linux_only
def test_a_billion_lazy_records_start_and_resume_without_being_touched(tmp_path):
    script = """
    class Lazy:
        reads = 0
        def __len__(self): return 10**9
        def __getitem__(self, index):
            Lazy.reads += 1
            return {"index": index}

    plan = hr.Pipeline(Lazy()).shuffle().batch(64)
    first, middle = hr.Loader(plan, rank=3, world_size=8), hr.Loader(plan, rank=3, world_size=512)
    middle.load_state_dict(first.state_dict() | {"position": 64 * 7_812_500})
    batches = [next(iter(loader))["index"].tolist() for loader in (first, middle)]
    expected = [plan[n]["index"].tolist() for n in (3, 7_812_503)]
    answer(peak=peak(), reads=Lazy.reads, right=batches == expected)
    """
    figures = run_script(tmp_path, script)
    assert figures["right"] and figures["reads"] < 10_000 and figures["peak"] < 100 << 20
