import re
import textwrap

import pytest
from support import run_command


def run(folder, source, *options, arguments=()):
    (folder / "train.py").write_text(textwrap.dedent(source))
    return run_command("-m", "headrace", "run", *options, folder / "train.py", *arguments)


def test_arguments_imports_and_the_exit_status_pass_through(tmp_path):
    (tmp_path / "sibling.py").write_text("NAME = 'sibling'")
    source = """
    import sys, sibling
    print(__name__, sibling.NAME, sys.argv[1:], {"torch", "paddle"} & set(sys.modules))
    sys.exit(7)
    """
    result = run(tmp_path, source, "--memory", "1GiB", arguments=["--memory", "x y", "--help", "--", "-v"])
    assert result.stdout == "__main__ sibling ['--memory', 'x y', '--help', '--', '-v'] set()\n"
    assert result.returncode == 7
    assert "peak memory" in result.stderr


def test_the_script_stays_main_for_its_exit_handlers(tmp_path):
    source = """
    import atexit, os, pickle
    class Checkpoint: pass
    atexit.register(lambda: print(os.path.isabs(__file__), len(pickle.dumps(Checkpoint())) > 0))
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    assert run_command("-m", "headrace", "run", "train.py", cwd=tmp_path).stdout == "True True\n"


def test_an_exception_shows_only_the_scripts_frames(tmp_path):
    result = run(tmp_path, "1 / 0")
    assert result.returncode == 1
    assert re.findall(r'File "(.*)"', result.stderr) == [str(tmp_path / "train.py")]
    assert "ZeroDivisionError" in result.stderr


def test_a_wrong_budget_is_refused_before_the_script_runs(tmp_path):
    result = run(tmp_path, "print('ran')", "--memory", "lots")
    assert (result.returncode, result.stdout) == (2, "")
    assert "--memory must be" in result.stderr


@pytest.mark.parametrize(
    "imports",
    [
        "from torch.utils.data import DataLoader, Dataset",
        "from paddle.io import DataLoader, Dataset",
        "import headrace.torch; from torch.utils.data import DataLoader, Dataset",
    ],
)
def test_an_unmodified_loader_is_bounded_and_reported(tmp_path, imports):
    source = f"""
    {imports}
    import numpy as np

    class Items(Dataset):
        def __len__(self): return 8
        def __getitem__(self, i): return np.full(100_000, 12 // (i - 2))

    class Own(DataLoader):
        memory = "not a budget"

    loader = Own(Items(), batch_size=4, num_workers=2)
    print([len(batch) for batch in loader])
    assert (len(loader.failures), loader.stats().samples, loader.state_dict()["epoch"]) == (1, 7, 1)
    loader.failures = "its own"
    """
    result = run(tmp_path, source, "--memory", "16MiB", "--on-error", "drop")
    assert (result.returncode, result.stdout) == (0, "[3, 4]\n"), result.stderr
    report = r"peak memory .* at most [\d.]+ MiB of 16 MiB\n.*waited .*\n.* 1 failed sample\n.*index 2"
    assert re.search(report, result.stderr)


def test_paddles_readers_are_replaced(tmp_path):
    source = """
    import paddle
    mapped = paddle.reader.xmap_readers(lambda x: x or None, lambda: range(5), 2, 102400)
    print(sorted(sum(paddle.batch(paddle.reader.shuffle(mapped, 50000), 2)(), [])))
    """
    result = run(tmp_path, source, "--on-error", "drop")
    assert result.stdout == "[1, 2, 3, 4]\n", result.stderr
    assert "1 failed sample" in result.stderr
