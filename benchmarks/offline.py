"""Runs this checkout in a Python that has its frameworks already, and installs nothing into it.

`python -m benchmarks.offline run WHEELS ARGUMENTS...` runs `python ARGUMENTS...` with no network. What that
Python lacks is unpacked from the folder WHEELS under build/.
`python -m benchmarks.offline download WHEELS [PIP'S OPTIONS]` fills that folder, where there is a network.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parent.parent
PACKAGES = ROOT / "build" / "offline"
# Without them there are no C kernels, and no limit for JAX.
OPTIONAL = ["setuptools>=77", "nvidia-ml-py"]


def required() -> list[str]:
    """Python 3.10 cannot read TOML."""
    (own,) = re.findall(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    return [*re.findall(r'"(.+)"', own), "pytest>=7"]


def lacking(requirements: list[str]) -> list[str]:
    def is_met(requirement: str) -> bool:
        name, _, floor = requirement.partition(">=")
        try:
            return _numbers(metadata.version(name)) >= _numbers(floor)
        except metadata.PackageNotFoundError:
            return False

    return [requirement for requirement in requirements if not is_met(requirement)]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def download(wheels: Path, options: list[str]) -> None:
    command = "-m", "pip", "download", "--quiet", "--only-binary=:all:", "--dest", wheels, *options
    # The last two are pytest's on Python 3.10, which pip leaves out when it runs on a later one.
    subprocess.run(
        [sys.executable, *command, "pip", *required(), *OPTIONAL, "exceptiongroup", "tomli"], check=True
    )


def unpack(requirements: list[str], wheels: Path) -> bool:
    """With only those dependencies that are lacking too, so that the frameworks keep their own NumPy."""
    if not (pips := sorted(wheels.glob("pip-*.whl"))):
        return False
    install = sys.executable, pips[-1] / "pip", "--isolated", "install", "--quiet", "--no-index"
    trial = "--dry-run", "--break-system-packages", "--report=-", "--find-links", wheels
    resolved = subprocess.run([*install, *trial, *requirements], stdout=subprocess.PIPE)
    if resolved.returncode:
        return False
    files = [each["download_info"]["url"] for each in json.loads(resolved.stdout)["install"]]
    target = "--no-deps", "--root-user-action=ignore", "--target", PACKAGES
    return not (files and subprocess.run([*install, *target, *files]).returncode)


def run(wheels: Path, arguments: list[str]) -> None:
    shutil.rmtree(PACKAGES, ignore_errors=True)
    needed, wanted = lacking(required()), lacking(OPTIONAL)
    if (needed or wanted) and not unpack(needed + wanted, wheels) and needed:
        version = ".".join(map(str, sys.version_info[:2]))
        raise SystemExit(
            f"{sys.executable} lacks {', '.join(needed)}, and {wheels} has no wheels that will do.\n"
            f"With a network, run `make gpu-wheels FOR_PYTHON={version}`, and bring that folder along."
        )
    paths = ROOT / "src", PACKAGES, *filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    build = subprocess.run(
        [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    check = "from headrace.vision import native; raise SystemExit(not native.AVAILABLE)"
    if subprocess.run([sys.executable, "-c", check]).returncode:
        print(build.stderr[-1000:], file=sys.stderr)
        print(
            "No C kernels, so rates mean little. They need a compiler and setuptools 77.",
            file=sys.stderr,
        )
    sys.exit(subprocess.run([sys.executable, *arguments]).returncode)


if __name__ == "__main__":
    {"run": run, "download": download}[sys.argv[1]](Path(sys.argv[2]).resolve(), sys.argv[3:])
