"""Ctrl-C at any moment leaves a usable loader and a true state. HEADRACE_TEST_INTERRUPTS sets how many."""

import os
import sys

import pytest
from support import run_script

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")

SCRIPT = """
import random

kind, executor, wanted = sys.argv[1], sys.argv[2], int(sys.argv[3])
load = lambda x: np.full(3000, x + hr.rng().integers(1000) * 1000)
plans = {
    "batches": hr.Pipeline(range(90)).shuffle().map(load).batch(4),
    "samples": hr.Pipeline(range(40)).shuffle().map(load),
    "stream": hr.Stream(lambda: range(60)).shuffle(9).map(load).batch(4),
}
loader = hr.Loader(plans[kind], executor=executor, workers=2, memory="600KiB")
reference = hr.Loader(plans[kind], executor="inline")
home, rng, count = os.path.dirname(hr.__file__), random.Random(1), 0

def interrupt(number, frame):
    global count
    while frame and not frame.f_code.co_filename.startswith(home):
        frame = frame.f_back
    if frame:  # in the script itself, it is the script that would lose the batch
        count += 1
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
sys.unraisablehook = lambda _: None  # one that lands in a finalizer is swallowed, as Python's own is
epoch = 0
while count < wanted:
    expected, seen = [batch.tolist() for batch in reference], []
    loader.set_epoch(epoch)
    batches = iter(loader)
    while True:
        try:
            signal.setitimer(signal.ITIMER_REAL, 10 ** rng.uniform(-5.5, -2))
            batch = next(batches, None)
            signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            if rng.random() < 0.5:  # as a script that saves and starts again would
                loader.load_state_dict(loader.state_dict())
                if loader.epoch > epoch:
                    break
                batches = iter(loader)
            continue
        if batch is None:
            break
        seen.append(batch.tolist())
    assert seen == expected, (epoch, len(seen), len(expected))
    epoch += 1
loader.close()
answer(interrupts=count, reserved=loader._resources.budget.reserved)
"""


@pytest.mark.parametrize(
    ("kind", "executor"),
    [
        ("batches", "threads"),
        ("batches", "auto"),
        ("batches", "inline"),
        ("samples", "threads"),
        ("stream", "threads"),
    ],
)
def test_no_batch_is_lost_or_repeated(tmp_path, kind, executor):
    wanted = int(os.environ.get("HEADRACE_TEST_INTERRUPTS", 200))
    result = run_script(tmp_path, SCRIPT, kind, executor, wanted)
    assert result["interrupts"] >= wanted and result["reserved"] == 0


# Python 3.10 looks for signals after each function returns, before its result is stored.
SWEEP = """
import itertools

plans = {
    "batches": hr.Pipeline(range(6)).shuffle().map(abs).batch(2),
    "stream": hr.Stream(lambda: range(6)).shuffle(3).map(abs).batch(2),
}
plan, done = plans[sys.argv[1]], int(sys.argv[2])
reference = hr.Loader(plan, executor="inline")
batches = iter(reference)
for _ in range(done):
    next(batches)
state = reference.state_dict()
expected = [batch.tolist() for batch in list(batches) or reference]
loader, home = hr.Loader(plan, executor=sys.argv[3], workers=1), os.path.dirname(hr.__file__)

def interrupt(frame, event, _):
    global left
    if event == "return" and frame.f_back.f_code.co_filename.startswith(home) and (left := left - 1) < 0:
        raise KeyboardInterrupt

sys.unraisablehook = lambda _: None
for moment in itertools.count():
    loader.load_state_dict(state)
    batches, seen, left = iter(loader), [], moment
    try:
        sys.setprofile(interrupt)
        seen.append(next(batches).tolist())
    except KeyboardInterrupt:
        pass
    sys.setprofile(None)
    assert seen + [batch.tolist() for batch in batches] == expected, moment
    assert loader.epoch == reference.epoch, moment
    assert not any(not run.closed for run in loader._resources.runs), moment
    if left >= 0:
        break
answer(moments=moment)
"""


# Inline, the moments are the same in every attempt, so none is skipped.
@pytest.mark.parametrize(
    ("kind", "done", "executor"),
    [("batches", 0, "threads"), ("stream", 1, "inline"), ("stream", 3, "inline")],
)
def test_an_interrupt_as_any_function_returns_in_a_first_step_loses_nothing(tmp_path, kind, done, executor):
    assert run_script(tmp_path, SWEEP, kind, done, executor)["moments"] > 100
