"""Whole scripts, as users run them where workers are spawned."""

import importlib.util
import re
import shutil

import pytest
from support import photo, run_command, save

DROP_IN = """
import os
import numpy as np
import {framework}
from {module} import DataLoader, Dataset

class Numbers(Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, i):
        if i == 21 and os.path.exists("fails"):
            raise KeyError("no such label")
        return np.full((3, 100, 100), i, "f4"), os.getpid()

if __name__ == "__main__":
    for epoch in range(2):
        batches = list(DataLoader(Numbers(), batch_size=4, num_workers=2))
        assert [x for images, _ in batches for x in images.mean([1, 2, 3]).tolist()] == list(range(24))
        print("workers:", len({{int(pids[0]) for _, pids in batches}} - {{os.getpid()}}))
        open("fails", "w").close()
"""


@pytest.mark.parametrize(("framework", "module"), [("paddle", "paddle.io"), ("torch", "torch.utils.data")])
@pytest.mark.parametrize("way", ["import", "run"])
def test_a_drop_in_has_two_workers_and_names_a_failing_sample(tmp_path, framework, module, way):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"no {framework}")
    script = DROP_IN.format(framework=framework, module=module)
    if way == "import":
        script = script.replace(
            "DataLoader, Dataset", f"Dataset\nfrom headrace.{framework} import DataLoader"
        )
    if framework == "paddle":  # whose users have never needed the guard
        script = script.replace('__name__ == "__main__"', "True")
    (tmp_path / "train.py").write_text(script)
    result = run_command(*("-m", "headrace", "run") * (way == "run"), "train.py", cwd=tmp_path)
    assert re.findall(r"workers: (\d+)", result.stdout) == ["2"], result.stderr
    assert "no such label" in result.stderr and "index 21" in result.stderr


def test_the_reporters_classifier_trains(real_data, tmp_path):
    shutil.copytree(real_data / "programs/classifier", tmp_path, dirs_exist_ok=True)
    for n in range(8):
        save(tmp_path / f"images/{n}.jpg", photo(90, 120, n))
    for name in ("train", "test"):
        (tmp_path / f"images/{name}.list").write_text("".join(f"{n}.jpg\t{n}\n" for n in range(8)))
    result = run_command("-m", "headrace", "run", "--memory", "256MiB", "train.py", cwd=tmp_path)
    costs = [float(cost) for cost in re.findall(r"Pass:\d+, Batch:0, Cost:([\d.]+)", result.stdout)]
    assert result.returncode == 0, result.stderr
    assert len(costs) == 10 and costs[-1] < costs[0]
    assert any((tmp_path / "infer_model").iterdir())


def test_the_reporters_python_op_trains(real_data, tmp_path):
    result = run_command("-m", "headrace", "run", real_data / "programs/python_op.py", cwd=tmp_path)
    losses = [float(loss) for loss in re.findall(r"loss: \[?([\d.e+-]+)", result.stdout)]
    assert result.returncode == 0, result.stderr
    assert len(losses) == 500 and losses[-1] < 0.1
