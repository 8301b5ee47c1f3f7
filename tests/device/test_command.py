import json
import re
import sys

import pytest
from support import ROOT, run_command
from typer.testing import CliRunner

from headrace.cli import app, hooks

MODEL = """
import paddle

def build():
    print("building")
    model = paddle.nn.Sequential(("\\x1b[2Jwide", paddle.nn.Linear(8, 4096)), ("act", paddle.nn.Tanh()))
    optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    return model, lambda model, batch: model(batch).mean(), paddle.ones([2, 8]), optimizer

def nothing(): pass
def broken(): return 1 / 0

if __name__ == "__main__":
    raise SystemExit("the training has begun")
"""


@pytest.fixture
def plan(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hooks, "install", lambda: None)  # the drop-ins would stay for later tests
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    return lambda *arguments: CliRunner().invoke(app, ["plan", *map(str, arguments)])


def test_the_table_says_what_would_make_it_fit(plan):
    result = plan("model.py:build", "--memory", "64MiB", "--batch-size", 4096)
    assert result.exit_code == 1, result.output
    assert re.search(
        r"does not fit in 64 MiB with a margin of 10%. The largest batch that does is \d+", result.stdout
    )
    assert re.search(r"micro-batches of (\d+) .* fits  hr.device.Step\(micro_batch=\1\)", result.stdout)
    assert all(
        words in result.stdout for words in ("mixed precision", "without gradients", "kernel workspace")
    )
    assert "\\x1b[2Jwide" in result.stdout


def test_json_and_a_plot(plan, tmp_path):
    result = plan("model.py:build", "--memory", "1GiB", "--json", "--plot", "step.svg")
    figures = json.loads(result.stdout)
    assert (result.exit_code, figures["fits"], figures["parts"]["parameters"]) == (0, True, 9 * 4096 * 4)
    assert "activations" in (tmp_path / "step.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["other.py"], "there is no file other.py"),
        (["other.py:build"], "there is no file other.py"),
        (["model.py:biuld"], "It has: build, nothing, broken"),
        (["model.py:nothing"], "must return (model, loss_fn, batch, optimizer)"),
        (["model.py:broken"], "def broken(): return 1 / 0"),
        (["model.py:build", "--memory", "big"], "--memory must be"),
        (["model.py:build", "--plot", "no/such.png"], "there is no folder"),
    ],
)
def test_mistakes_are_named(plan, arguments, words):
    result = plan(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_the_static_yolov3_does_not_fit_16_gib_at_batch_16():
    target = f"{ROOT}/examples/yolov3_paddle.py:build_static"
    figures = json.loads(run_command("-m", "headrace", "plan", target, "--json").stdout)
    assert 20 << 30 < figures["peak"] < 30 << 30
    assert figures["parts"]["parameters"] == pytest.approx(62e6 * 4, rel=0.01)


def test_the_example_trains_and_evaluates():
    options = "--side", 32, "--batch-size", 2, "--steps", 1, "--epochs", 1
    result = run_command(ROOT / "examples/yolov3.py", *options, env={"OMP_NUM_THREADS": "1"})
    assert re.search(r"Training needs .*\nepoch 0: loss [\d.]+, held out", result.stdout, re.DOTALL), (
        result.stderr
    )
