import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, photo, run_command, save


def test_importing_loads_no_framework():
    check = "import sys, headrace.cli, headrace.vision; from headrace import *\n"
    heavy = {"paddle", "torch", "jax", "ray", "fsspec", "datasets", "pandas", "pyarrow"}
    check += f"print({heavy} & set(sys.modules))"
    assert run_command("-c", check).stdout == "set()\n"


@pytest.mark.parametrize(("compiler", "words"), [({}, "compiled"), ({"CC": "no-such-compiler"}, "slow path")])
def test_a_wheel_runs_outside_the_checkout(tmp_path, compiler, words):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "src", source / "src", ignore=shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
    )
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "-w",
        tmp_path,
    ]
    subprocess.run(
        [*build, source], env=os.environ | {"CFLAGS": "-g0"} | compiler, check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "headrace/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path / "site")
    save(tmp_path / "images/a.jpg", photo(60, 80))
    arguments = "-m", "headrace", "bench", "images", "--images", 8
    result = run_command(*arguments, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "site")})
    assert result.returncode == 0, result.stderr
    assert words in result.stdout
