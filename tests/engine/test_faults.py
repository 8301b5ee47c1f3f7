"""Every fault ends promptly, names its sample, and leaves nothing behind."""

import os
import random
import signal
import sys
import threading
import time
import traceback
import warnings

import numpy as np
import pytest
from support import finish, headrace_threads, linux_only, notes, run_script, start_script

import headrace as hr
from headrace import vision

everywhere = pytest.mark.parametrize("executor", ["inline", "threads"])


class NeedsTwo(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what} because {why}")
        self.why = why


def failing_at(*bad, error=None):
    def check(x):
        if x in bad:
            raise error or NeedsTwo(x, "it is bad")
        return x

    return check


def read_until(error_type, loader):
    delivered = []
    with pytest.raises(error_type) as caught:
        for batch in loader:
            delivered.append(np.asarray(batch).tolist())
    return delivered, caught.value


@pytest.fixture
def gate():
    """Blocks threads until the test is over."""
    event = threading.Event()
    yield event
    event.set()


@everywhere
def test_the_users_exception_arrives_whole_at_its_place(executor):
    loader = hr.Loader(hr.Pipeline(range(40)).map(abs).map(failing_at(9, 10, 30)).batch(4), executor=executor)
    delivered, error = read_until(NeedsTwo, loader)
    assert delivered == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert (str(error), error.why) == ("9 because it is bad", "it is bad")
    assert notes(error) == "headrace: map 2 (check) failed on index 9, in epoch 0"
    assert "raise error or NeedsTwo" in "".join(traceback.format_exception(error))
    assert loader.state_dict()["position"] == 8


def test_the_earliest_error_wins_even_if_it_is_the_slowest():
    def slow_first(x):
        time.sleep(0.2 if x == 0 else 0)
        raise ValueError(x)

    assert read_until(ValueError, hr.Loader(hr.Pipeline(range(9)).map(slow_first).batch(9), workers=4))[
        1
    ].args == (0,)


def test_an_error_does_not_wait_for_a_later_sample_that_hangs(gate):
    def step(x):
        gate.wait(0.1 if x == 0 else None)
        raise KeyError(x)

    read_until(KeyError, hr.Loader(hr.Pipeline(range(4)).map(step).batch(4), workers=3, timeout=None))


@everywhere
@pytest.mark.parametrize("plan", [hr.Pipeline(range(9)), hr.Stream(lambda: range(9))])
def test_stop_iteration_in_a_map_is_not_the_end_of_the_epoch(plan, executor):
    loader = hr.Loader(plan.map(failing_at(3, error=StopIteration())), executor=executor)
    delivered, error = read_until(RuntimeError, loader)
    assert delivered == [0, 1, 2]
    assert isinstance(error.__cause__, StopIteration)


@everywhere
def test_an_exit_in_a_map_is_that_samples_error(executor):
    plan = hr.Pipeline(range(9)).map(failing_at(3, error=SystemExit(0)))
    before, error = read_until(RuntimeError, hr.Loader(plan, executor=executor))
    assert (before, str(error)) == ([0, 1, 2], "the function called sys.exit(0)") and "index 3" in notes(
        error
    )
    assert list(hr.Loader(plan, executor=executor, on_error="drop")) == [0, 1, 2, 4, 5, 6, 7, 8]


def test_a_map_that_returns_none_is_named():
    plan = hr.Pipeline(["a.jpg", "b.jpg"]).map(lambda path: None if path == "b.jpg" else 1).batch(2)
    _, error = read_until(TypeError, hr.Loader(plan))
    assert "returned None" in str(error)
    assert "index 1 (b.jpg)" in notes(error)


def test_samples_need_not_be_picklable():
    lock = threading.Lock()
    assert list(hr.Loader(hr.Pipeline([0]).map(lambda _: {"lock": lock}).batch(1))) == [{"lock": [lock]}]


@everywhere
def test_drop_shortens_a_batch_but_never_to_nothing(executor, caplog):
    plan = hr.Pipeline(range(12)).map(failing_at(1, 4, 5, 6, 7)).map(lambda x: np.full(5000, x)).batch(4)
    loader = hr.Loader(plan, executor=executor, on_error="drop")
    first, second, third = (batch[:, -1].tolist() for batch in loader)
    assert (first, len(second), third) == ([0, 2, 3], 1, [8, 9, 10, 11])
    assert [failure.index for failure in loader.failures][:2] == [1, 4]
    assert {failure.index for failure in loader.failures} == {1, 4, 5, 6, 7}
    assert "NeedsTwo" in loader.failures[0].traceback
    assert loader.stats().failures == len(loader.failures)
    assert "map 1 (check) failed on index 1: NeedsTwo" in caplog.text


def test_replace_keeps_batches_full_and_stays_inside_a_subset():
    plan = hr.Pipeline(range(100))[:12].map(failing_at(1, 6)).batch(4)
    values = np.concatenate(list(hr.Loader(plan, on_error="replace"))).tolist()
    assert [value for i, value in enumerate(values) if i not in (1, 6)] == [0, 2, 3, 4, 5, 7, 8, 9, 10, 11]
    assert {values[1], values[6]} <= set(range(12)) - {1, 6}


def test_max_failures_is_exact_and_counted_per_epoch():
    plan = hr.Pipeline(range(12)).map(failing_at(1, 5, 9)).batch(4)
    loader = hr.Loader(plan, on_error="drop", max_failures=3)
    assert [len(list(loader)) for _ in range(2)] == [3, 3]
    delivered, error = read_until(hr.TooManyFailures, hr.Loader(plan, on_error="drop", max_failures=2))
    assert delivered == [[0, 2, 3], [4, 6, 7]]
    assert str(error.__cause__) == "1 because it is bad"


@pytest.mark.parametrize("on_error", ["drop", "replace"])
@pytest.mark.parametrize(("lines", "batch"), [(3, 2), (3, None), (50_000, 64), (50_000, None)])
def test_a_wrong_root_stops_early_with_the_first_cause(tmp_path, on_error, lines, batch):
    (tmp_path / "train.list").write_text("".join(f"{i}.jpg 0\n" for i in range(lines)))
    plan = hr.sources.image_list(tmp_path / "train.list", root=tmp_path / "wrong").map(vision.Load())
    loader = hr.Loader(plan.batch(batch) if batch else plan, on_error=on_error)
    delivered, error = read_until(hr.TooManyFailures, loader)
    assert delivered == []
    assert isinstance(error.__cause__, FileNotFoundError)
    assert "train.list line 1 (" in str(error)
    assert len(loader.failures) <= 101


def test_the_search_for_a_substitute_ends_under_any_max_failures():
    loader = hr.Loader(hr.Pipeline([0]).map(failing_at(0)).batch(1), on_error="replace", max_failures=10**9)
    assert "substitutes in a row" in str(read_until(hr.TooManyFailures, loader)[1])


def test_a_failing_batch_map_is_raised_under_any_policy():
    plan = hr.Pipeline(range(8)).batch(4).map(lambda batch: 1 // int(4 - batch[0]))
    delivered, error = read_until(ZeroDivisionError, hr.Loader(plan, on_error="drop"))
    assert delivered == [0]
    assert "the batch that starts with index 4" in notes(error)


def test_a_stuck_sample_is_reported_with_its_stack(gate):
    def stuck_here(x):
        return gate.wait() if x == 5 else x

    delivered, error = read_until(TimeoutError, hr.Loader(hr.Pipeline(range(9)).map(stuck_here), timeout=0.5))
    assert delivered == [0, 1, 2, 3, 4]
    assert "in stuck_here" in str(error)
    assert "index 5" in notes(error)


@pytest.mark.parametrize("executor", ["threads", "auto"])
def test_a_stuck_sample_can_be_dropped_and_cannot_spoil_its_batch_later(gate, executor):
    plan = hr.Pipeline(range(12)).map(lambda x: np.full(5000, -gate.wait() if x in (1, 6) else x)).batch(4)
    loader = hr.Loader(plan, executor=executor, workers=1, timeout=0.5, on_error="drop")
    batches = list(loader)
    gate.set()
    for thread in headrace_threads():
        thread.join()
    assert [batch[:, 0].tolist() for batch in batches] == [[0, 2, 3], [4, 5, 7], [8, 9, 10, 11]]
    assert [type(failure.error) for failure in loader.failures] == [TimeoutError] * 2


def test_reporting_a_stack_survives_a_garbage_collection(tmp_path):
    script = """
    import faulthandler, gc
    faulthandler.dump_traceback_later(60, exit=True)

    def litter(phase, info):
        cycle = [threading.local()]  # freeing one takes the lock that listing the stacks holds
        cycle.append(cycle)

    gc.callbacks.append(litter)
    gc.set_threshold(1)
    try:
        list(hr.Loader(hr.Pipeline(range(4)).map(lambda _: time.sleep(999)), workers=4, timeout=0.3))
    except TimeoutError as error:
        answer(named="in <lambda>" in str(error), collecting=gc.isenabled())
    os._exit(0)
    """
    assert run_script(tmp_path, script) == {"named": True, "collecting": True}


def test_a_stuck_collate_is_reported(gate):
    loader = hr.Loader(hr.Pipeline(range(4)).batch(2, collate=lambda _: gate.wait()), timeout=0.3)
    assert "collate failed on the batch that starts with index 0" in notes(
        read_until(TimeoutError, loader)[1]
    )


def test_a_stalled_generator_is_reported_with_its_stack(gate):
    def stalls_here():
        yield from range(3)
        gate.wait()

    delivered, error = read_until(TimeoutError, hr.Loader(hr.Stream(stalls_here), timeout=0.5))
    assert delivered == [0, 1, 2]
    assert "in stalls_here" in str(error)
    assert "item 3" in notes(error)


def test_a_slow_training_step_is_no_timeout():
    loader = hr.Loader(
        hr.Pipeline(range(3)).map(lambda x: np.zeros(100_000)).batch(1), memory="1MiB", timeout=0.3
    )
    assert [time.sleep(0.5) for _ in loader] == [None] * 3


def test_closing_from_another_thread_ends_a_wait(gate):
    loader = hr.Loader(hr.Pipeline([0]).map(lambda _: gate.wait()))
    threading.Timer(0.2, loader.close).start()
    assert str(read_until(RuntimeError, loader)[1]) == "this loader is closed"
    with pytest.raises(RuntimeError, match="closed"):
        iter(loader)


def test_an_exception_in_the_training_loop_leaves_no_thread():
    with pytest.raises(KeyError), hr.Loader(hr.Stream(lambda: range(10**9)).shuffle(9).batch(4)) as loader:
        for _ in loader:
            raise KeyError
    assert not headrace_threads()
    assert loader.stats().held_bytes == 0


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_global_generator_in_a_threaded_map_warns_once(draw):
    loader = hr.Loader(hr.Pipeline(range(8)).map(lambda _: draw()).batch(4), executor="threads")
    with pytest.warns(UserWarning, match=r"hr.rng\(\)") as caught:
        list(loader), list(loader)
    assert len(caught) == 1


def test_a_global_generator_in_the_training_loop_does_not_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loader = hr.Loader(hr.Pipeline(range(8)).map(lambda _: hr.rng().random()).batch(2))
        assert len([random.random() for _ in range(2) for _ in loader]) == 8


ENDLESS = """
    def work(x):
        time.sleep(1000 if x == 40 else 0.001)
        return x

    loader = hr.Loader(hr.Pipeline(range(10**6)).map(work).batch(4), workers=3, on_error="drop")
"""


@linux_only
def test_ctrl_c_exits_promptly_even_with_a_stuck_thread(tmp_path):
    child = start_script(tmp_path, ENDLESS + "    for batch in loader: print(batch[0], flush=True)")
    while child.stdout.readline() != "36\n":
        assert child.poll() is None
    child.send_signal(signal.SIGINT)
    _, errors = finish(child, timeout=30)
    assert errors.rstrip().endswith("KeyboardInterrupt")


def test_an_uncaught_exception_exits_promptly(tmp_path):
    child = start_script(tmp_path, ENDLESS + "    batches = iter(loader); next(batches); 1 / 0")
    _, errors = finish(child, timeout=30)
    assert child.returncode == 1
    assert errors.rstrip().endswith("division by zero")


@linux_only
def test_sigterm_to_the_group_can_save_the_state_and_blames_no_sample(tmp_path):
    script = """
    import signal
    def save(*_):
        answer(position=loader.state_dict()["position"], failures=len(loader.failures))
        loader.close()
        sys.exit(0)
    signal.signal(signal.SIGTERM, save)
    for batch in loader: print(batch[0], flush=True)
    """
    child = start_script(tmp_path, ENDLESS + script, start_new_session=True)
    while child.stdout.readline() != "36\n":
        assert child.poll() is None
    time.sleep(0.1)
    os.killpg(child.pid, signal.SIGTERM)
    assert finish(child, timeout=30) == ('{"position": 40, "failures": 0}\n', "")


def test_threads_switching_all_the_time_change_nothing():
    def uneven(x):
        return {"id": x, "data": np.full(int(hr.rng().choice([1, 3000, 30_000])), x)}

    numbers, stream = (
        hr.Pipeline(range(300)).map(failing_at(*range(0, 300, 11))),
        hr.Stream(lambda: range(300)),
    )
    plans = [numbers.map(uneven), numbers.map(uneven).batch(3, collate=list), stream.map(uneven).shuffle(30)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for plan in plans:
            runs = [hr.Loader(plan, workers=n, memory="1MiB", on_error="replace") for n in (0, 2, 9)]
            inline, *threaded = (repr(list(loader)) for loader in runs)
            assert threaded == [inline, inline]
    finally:
        sys.setswitchinterval(interval)


def test_reading_the_stacks_of_threads_that_end_meanwhile_does_not_crash(tmp_path):
    script = """
    import gc, traceback
    from headrace.engine.schedule.failures import current_frames

    class Garbage:
        def __init__(self): self.me = self
        def __del__(self): time.time() < end and time.sleep(0.0002)  # what piles up must not delay the exit

    def deep(n, wait=lambda: time.sleep(0)):
        deep(n - 1, wait) if n else wait()

    def work():
        while time.time() < end:
            (thread := threading.Thread(target=deep, args=[300])).start()
            thread.join()

    meeting = threading.Barrier(2)
    threading.Thread(target=deep, args=[400, lambda: (meeting.wait(), meeting.wait())]).start()
    meeting.wait()
    (frame,) = current_frames().values()
    parked = sum(each.f_code.co_name == "deep" for each, _ in traceback.walk_stack(frame))
    del frame
    meeting.wait()

    end, deepest = time.time() + 2, 0
    threading.Thread(target=work).start()
    gc.set_threshold(20)
    while time.time() < end or not deepest:
        time.sleep(0), Garbage()
        for frame in current_frames().values():
            depth = 0
            while frame: frame, depth = frame.f_back, depth + 1
            deepest = max(deepest, depth)
    answer(parked=parked, deepest=deepest)
    """
    found = run_script(tmp_path, script)
    assert found["parked"] == 401 and found["deepest"] > 0
