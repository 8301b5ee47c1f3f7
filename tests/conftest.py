import gc
import os
from pathlib import Path

import pytest
from support import headrace_threads, wait_until, worker_processes

os.environ.pop("HEADRACE_MEMORY", None)
os.environ.pop("HEADRACE_CACHE", None)
os.environ.pop("HEADRACE_FUSE", None)
# Beside other tests, the frameworks' threads mostly wait for one another.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=2")


@pytest.fixture(scope="session")
def real_data():
    """The public sets that cannot be redistributed."""
    folder = os.environ.get("HEADRACE_TEST_DATA")
    if not folder:
        pytest.skip("HEADRACE_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert_goes(headrace_threads)


@pytest.fixture
def no_process_is_left():
    others = set(worker_processes())
    yield
    assert_goes(lambda: set(worker_processes()) - others)


def assert_goes(leftovers):
    if not wait_until(lambda: not leftovers(), 0.2):
        gc.collect()
        assert wait_until(lambda: not leftovers()), leftovers()
