"""A training script that forks, to save a checkpoint or to evaluate."""

import pytest
from support import EMULATOR, linux_only, run_script

pytestmark = [linux_only, pytest.mark.parametrize("executor", ["threads", "auto"])]

START = """
plan = hr.Pipeline(range(60)).map(lambda x: np.full(30_000, x)).batch(3)
loader = hr.Loader(plan, executor=sys.argv[1], workers=2, memory="4MiB")
ids = lambda batches: [x for batch in batches for x in np.unique(batch).tolist()]
batches = iter(loader)

def in_a_child(check):
    if not (pid := os.fork()):
        signal.alarm(60)
        os._exit(0 if check() else 1)
    return lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
"""


def test_a_batch_stays_valid_in_both(tmp_path, executor):
    script = """
held, (reader, writer) = next(batches), os.pipe()
has_passed = in_a_child(lambda: os.read(reader, 1) and ids([held]) == [0, 1, 2])
own = ids([held])
del held
own += ids(batches)
os.write(writer, b"x")
answer(own=own, child=has_passed())
"""
    assert run_script(tmp_path, START + script, executor) == {"own": list(range(60)), "child": True}


@pytest.mark.skipif(bool(EMULATOR), reason="QEMU 7 aborts when a forked child starts a thread")
def test_a_child_gets_its_own_run_but_not_the_parents_iterator(tmp_path, executor):
    script = """
def child():
    held[...] = -1
    try:
        next(batches)
    except RuntimeError as error:
        return "iterate the loader anew" in str(error) and ids(loader) == list(range(60))

held = next(batches)
has_passed = in_a_child(child)()
answer(own=ids([held, *batches]), child=has_passed)
"""
    assert run_script(tmp_path, START + script, executor) == {"own": list(range(60)), "child": True}
