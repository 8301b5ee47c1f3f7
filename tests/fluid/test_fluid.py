from pathlib import Path

from support import run_command


def test_everything_in_static_mode():
    inner = Path(__file__).with_name("in_static_mode.py")
    result = run_command("-m", "pytest", "-q", "-p", "no:cacheprovider", inner)
    assert result.returncode == 0, result.stdout + result.stderr
