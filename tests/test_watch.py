"""`headrace run` says at which lines any script grows or stands."""

import mmap
import re
import textwrap
from collections import Counter

from support import linux_only, run_command

from headrace.cli.growth import Growth
from headrace.cli.page_faults import Shares

pytestmark = linux_only


def errors_of(folder, source, stall_seconds=60):
    (folder / "train.py").write_text(textwrap.dedent(source).lstrip())
    start = f"from headrace.cli import app, watch; watch.STALL_SECONDS = {stall_seconds}; app()"
    result = run_command("-c", start, "run", "--memory", "64MiB", "train.py", cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_a_plain_generators_large_temporary_is_named_while_it_runs_and_at_the_end(tmp_path):
    source = """
    import sys, time, numpy as np
    def reader():
        for _ in range(2):
            canvas = np.ones(60_000_000); time.sleep(0.2)
            yield canvas[:5].copy()
            del canvas
    for sample in reader():
        print("step", file=sys.stderr)
    """
    live, *_, closing = errors_of(tmp_path, source).split("step\n")
    for text in (live, closing):
        assert "outside the loaders" in text and "train.py line 4: canvas = np.ones" in text


def test_a_threads_leak_is_not_shared_with_a_thread_that_runs_beside_it(tmp_path):
    source = """
    import threading, time, numpy as np
    kept = []
    def leak():
        for _ in range(28):
            kept.append(np.ones(2 << 20)); time.sleep(0.01)
        time.sleep(0.2)
    (thread := threading.Thread(target=leak)).start()
    while thread.is_alive(): time.sleep(0.05)
    """
    closing = errors_of(tmp_path, source).split("peak memory")[1]
    sizes = {int(line): float(size) for size, line in re.findall(r"([\d.]+) MiB at .* line (\d+)", closing)}
    assert sizes[5] > 3 * sizes.get(8, 0)


def test_few_faults_on_huge_pages_outweigh_a_librarys_many_small_ones():
    pages, shares_of = (4 << 20) // mmap.PAGESIZE, Shares().of
    assert shares_of(20 << 20, Counter({1: 8, None: pages})) == {1: 16 << 20, None: 4 << 20}
    assert shares_of(20 << 20, Counter({1: 8, 2: pages}))[1] > 15 << 20
    assert shares_of(8 << 20, Counter())[1] > 7 << 20  # it has ended since
    assert shares_of(1 << 20, Counter({1: 3 * pages, 2: pages})) == {1: 3 << 18, 2: 1 << 18}
    assert Shares().of(1 << 20, Counter()) == {None: 1 << 20}


def test_a_budget_that_loaders_fill_is_no_growth(tmp_path):
    source = """
    import numpy as np, headrace as hr
    plan = hr.Pipeline(range(400)).map(lambda n: np.ones(500_000)).batch(4)
    for batch in hr.Loader(plan, memory="1GiB", executor="threads", workers=8):
        pass
    """
    assert "the script" not in errors_of(tmp_path, source)


def test_a_wait_is_named_with_the_thread_that_causes_it_but_a_loop_is_not(tmp_path):
    source = """
    import queue, threading, time
    def step():
        time.sleep(0.01)
    for _ in range(120):
        step()
    def produce():
        time.sleep(2.5)
        batches.put(1)
    batches = queue.Queue()
    threading.Thread(target=produce).start()
    batches.get()
    """
    live, closing = errors_of(tmp_path, source, stall_seconds=0.5).split("peak memory")
    for text in (live, closing):
        assert text.count("stood for") == 1
        assert "line 11: batches.get()" in text and "line 7: time.sleep(2.5)" in text


def test_a_leak_outlasts_larger_temporaries():
    growth, temporary, leak = Growth(), ("a.py", 1), ("a.py", 2)
    for _ in range(500):
        growth.rose(temporary, 100)
        growth.rose(leak, 2)
        growth.fell(100)
    assert (growth.peak, growth.at_peak) == (1100, {leak: 1000, temporary: 100})
