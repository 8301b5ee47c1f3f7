import os
import re

import pytest
from support import ROOT, run_command

from headrace.core import versions
from headrace.core.versions import SUPPORTED


def test_the_page_gives_the_table():
    page = (ROOT / "docs/versions.md").read_text()
    rows = re.search(r"^\|---.*\n((?:\|.*\n)+)", page, re.MULTILINE)[1].replace("`", "").splitlines()
    assert [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows] == [
        [package, oldest, newest, ", ".join(map(": ".join, parts.items()))]
        for package, (oldest, newest, parts) in SUPPORTED.items()
    ]


def test_the_installer_and_the_run_on_old_versions_have_the_same_floors():
    project = (ROOT / "pyproject.toml").read_text()
    assert f'requires-python = ">={SUPPORTED["Python"].oldest}"' in project
    assert f'"numpy>={SUPPORTED["NumPy"].oldest}"' in project
    script = (ROOT / "tests/platforms/oldest.sh").read_text()
    for package, start in {
        "Python": "python=",
        "torch": "torch==",
        "JAX": "jax==",
        "Paddle": "paddle-",
    }.items():
        assert start + SUPPORTED[package].oldest in script


@pytest.mark.parametrize("version", ["2.4.0", "2.10.0+cu128", "2.14.9", "2.14.0a0+git1234567"])
def test_nothing_is_said_inside_the_range(version, recwarn):
    versions.check("torch", version)
    assert not recwarn


@pytest.mark.parametrize(("package", "version"), [("torch", "2.3.1"), ("JAX", "0.4.34"), ("Paddle", "9.0.0")])
def test_outside_it_the_range_is_named(package, version):
    oldest, newest, _ = SUPPORTED[package]
    with pytest.warns(UserWarning, match=f"supports {package} {oldest} to {newest}, and this is {version}"):
        versions.check(package, version)


def test_a_part_names_the_version_that_it_needs():
    with pytest.raises(ImportError, match=r"hr\.device needs Paddle 3\.0 or later, and this is 2\.6\.2"):
        versions.require("Paddle", "2.6.2", "hr.device")
    assert not any(versions.lack("Paddle", version, "hr.device") for version in ("3.0.0", "0.0.0"))


@pytest.mark.parametrize("package", ["Paddle", "torch", "JAX"])
def test_a_framework_is_warned_of_before_anything_in_it_can_fail(package, tmp_path):
    (tmp_path / f"{package.lower()}.py").write_text("__version__, batch = '0.1', None")
    result = run_command("-c", f"import headrace.{package.lower()}.handoff", cwd=tmp_path)
    assert result.stderr.count(f"headrace supports {package} ") == 1


def test_workers_do_not_repeat_the_warning(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import platform; platform.python_version = lambda: '3.99.0'")
    (tmp_path / "script.py").write_text(
        "import multiprocessing, headrace as hr\n"
        "if __name__ == '__main__':\n"
        "    print(list(hr.Loader(hr.Pipeline([-1]).map(abs), executor='processes', workers=1)))\n"
        "    multiprocessing.get_context('spawn').Process(target=hr.Pad).start()\n"
    )
    path = os.pathsep.join(map(str, (tmp_path, ROOT / "src")))
    result = run_command("script.py", cwd=tmp_path, env={"PYTHONPATH": path})
    assert result.stdout == "[1]\n", result.stderr
    assert result.stderr.count("headrace supports Python ") == 1
