"""The reading of a program for `fluid` names that are not covered."""

import textwrap

import pytest

from headrace.cli.uncovered import uncovered_in


def found(folder, source, **others):
    """Each name, and whether it is surely reached."""
    for name, text in {"main": source, **others}.items():
        file = folder / f"{name.replace('__', '/', 1)}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(text))
    return {use.name: use.is_reached for use in uncovered_in(folder / "main.py")}


@pytest.mark.parametrize(
    "source",
    [
        "import paddle\npaddle.fluid.layers.lstm()",
        "import paddle.fluid.layers as L\nL.lstm()",
        "from paddle import fluid\nL = fluid.layers\nL.lstm().shape",
        "from paddle.fluid.layers import fc, lstm",
        "from headrace.paddle import fluid\nfluid.layers.lstm()",
        "def net():\n  fluid.layers.lstm()\nfrom paddle import fluid\nif __name__ == '__main__':\n  net()",
        "from paddle import fluid\nclass Net:\n  def __init__(self):\n    fluid.layers.lstm()\nNet()",
        "from paddle import fluid\ntry:\n  fluid.layers.lstm()\nexcept fluid.core.EOFException:\n  pass",
    ],
)
def test_a_name_is_found_however_it_is_spelt(tmp_path, source):
    assert found(tmp_path, source) == {"fluid.layers.lstm": True}


@pytest.mark.parametrize(
    "code",
    [
        "def unused():\n  fluid.dygraph.guard()",
        "def net():\n  fluid.dygraph.guard()\nif eager:\n  net()",
        "try:\n  from paddle.fluid import dygraph\nexcept ImportError:\n  pass",
        "hasattr(fluid, 'dygraph') and fluid.dygraph",
    ],
)
def test_what_may_never_run_is_listed_as_such(tmp_path, code):
    assert found(tmp_path, f"from paddle import fluid\n{code}") == {"fluid.dygraph": False}


def test_imported_modules_are_read_and_no_others(tmp_path):
    start = "import paddle.fluid as fluid\n"
    names = found(
        tmp_path,
        start
        + "from models.ssd import build\nimport broken\nbuild(fluid.layers.data('x', [1], lod_level=1))",
        models__ssd=start + "from . import head\ndef build(x):\n  fluid.layers.ssd_loss(head.make(x))",
        models__head=start
        + "def make(x):\n  fluid.layers.prior_box()\nif __name__ == '__main__':\n  fluid.Gone",
        broken="print 'Python 2'",
        stranger=start + "fluid.layers.lstm()",
    )
    reached = ["sequences (lod_level)", "fluid.layers.ssd_loss", "fluid.layers.prior_box"]
    assert names == {**dict.fromkeys(reached, True), "fluid.Gone": False}


def test_covered_names_and_other_objects_are_left_alone(tmp_path):
    source = """
    import paddle.fluid as fluid
    from paddle.fluid import layers
    from paddle.fluid.initializer import *
    fluid.compiler.CompiledProgram.with_data_parallel, fluid.core.VarDesc.VarType.FP32, fluid.__file__
    layers.data("x", [1], lod_level=0), layers.py_reader(lod_levels=[0, 0])
    def deepen(layers):
        layers.append(1)
    def build():
        layers = []
        layers.append(1)
    deepen(build())
    """
    assert found(tmp_path, source) == {}


@pytest.mark.parametrize(
    "line", ["import os, models.net", "from models import (\n  net,\n)", "from models.net import *"]
)
def test_a_script_may_leave_all_of_it_to_its_modules(tmp_path, line):
    modules = {"models__net": "from .head import make", "models__head": "from paddle.fluid import dygraph"}
    assert list(found(tmp_path, line, **modules).values()) == [True]
