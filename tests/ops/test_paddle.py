from pathlib import Path

from support import run_command


def test_every_mode_of_paddle():
    result = run_command(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name("paddle_modes.py")
    )
    assert result.returncode == 0, result.stdout + result.stderr
