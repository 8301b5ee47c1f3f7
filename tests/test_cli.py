import json
import os
import pty
import subprocess
import sys

import pytest
from support import MiB, photo, run_command, save

SMALL = "--images", 40, "--batch-size", 8, "--size", 32


@pytest.fixture
def images(tmp_path):
    for i in range(6):
        save(tmp_path / f"images/{i % 2}/{i}.jpg", photo(60, 80, i))
    return tmp_path / "images"


def bench(*arguments):
    return run_command("-m", "headrace", "bench", *arguments)


def test_bench_prints_the_rate_the_memory_and_the_bottleneck(images):
    result = bench(images, *SMALL)
    assert (result.returncode, result.stderr) == (0, "")
    for words in ("images/s from 6 files", "40 samples", "at peak", "decode", "compiled", "bottleneck"):
        assert words in result.stdout


def test_bench_json_on_a_list(images):
    (images / "train.list").write_text("0/0.jpg 0\n1/1.jpg 1\n")
    figures = json.loads(bench(images / "train.list", *SMALL, "--json", "--memory", "8MiB").stdout)
    assert (figures["records"], figures["samples"], figures["memory_limit"]) == (2, 40, 8 * MiB)
    assert 0 < figures["peak_bytes"] < figures["process_peak_bytes"]
    assert figures["images_per_second"] > 0


def test_bench_shows_a_progress_bar_on_a_terminal(images):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "headrace", "bench", images, *map(str, SMALL)]
    subprocess.run(
        command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True
    )
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"Loading" in terminal.read(4096)


def test_bench_names_bad_files_as_text(images):
    (images / "0/\x1b[31m[bold].jpg").touch()
    result = bench(images, *SMALL)
    assert result.returncode == 1
    assert r"\x1b[31m[bold].jpg is empty" in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone"], "No such file"),
        ([".", "--memory", "much"], "like '512MiB'"),
        ([".", "--memory", "1MiB"], "needs"),
    ],
)
def test_bench_explains_why_it_cannot_run(images, arguments, message):
    result = bench(images / arguments[0], *arguments[1:])
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
