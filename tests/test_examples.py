import re

import pytest
from support import ROOT, photo, run_command, save


@pytest.mark.parametrize("framework", ["paddle", "torch", "jax"])
def test_the_classifier_learns(framework):
    result = run_command(ROOT / f"examples/classify_{framework}.py", "--epochs", 5)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"accuracy: +([\d.]+)%", result.stdout)[1]) > 75


@pytest.mark.parametrize(
    ("name", "epochs", "figure"), [("detect", 8, "mAP at IoU 0.5"), ("speech", 8, "accuracy")]
)
def test_the_detector_and_the_recogniser_learn(name, epochs, figure):
    result = run_command(ROOT / f"examples/{name}_paddle.py", "--epochs", epochs)
    assert result.returncode == 0, result.stderr
    assert float(re.search(rf"{figure}: ([\d.]+)%", result.stdout)[1]) > 40


def before_and_after(result):
    assert result.returncode == 0, result.stderr
    return map(float, re.findall(r"(?:before|after): ([\d.]+)%", result.stdout))


def test_the_segmenter_learns():
    result = run_command(ROOT / "examples/segment_torch.py", "--epochs", 5)
    before, after = before_and_after(result)
    assert before < 35 and after > 50


def test_fine_tuning_learns():
    arguments = "--model", "test_resnet", "--random-weights", "--size", 32, "--epochs", 8
    result = run_command(ROOT / "examples/finetune_timm.py", *arguments)
    before, after = before_and_after(result)
    assert before < 50 and after > 55


def test_a_flat_folder_still_reports_speed_and_memory(tmp_path):
    for i in range(10):
        save(tmp_path / f"{i}.jpg", photo(60, 80, i))
    result = run_command(ROOT / "examples/classify_paddle.py", tmp_path, "--epochs", 1)
    assert re.search(r"no classes\nspeed: .* images/s.*\npeak memory: \d+ MiB.*\n$", result.stdout), (
        result.stderr
    )


def test_the_benchmarks_run():
    arguments = "--only", "speed", "quality", "--files", 128, "--rounds", 1, "--peers", "spdl"
    result = run_command("-m", "benchmarks", *arguments, cwd=ROOT)
    assert re.search(r"\| headrace \| [\d,]+ \|", result.stdout), result.stderr
    assert "full-scale decode" in result.stdout
