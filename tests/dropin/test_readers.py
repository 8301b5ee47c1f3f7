import os
import random
import sys
import time
from functools import partial

import numpy as np
import paddle
import pytest
from support import MiB, linux_only, notes, photo, run_script, save, wait_until

from headrace.paddle import batch, reader


def numbers(count):
    return lambda: iter(range(count))


def test_every_decorator_of_paddles_is_here():
    assert set(reader.__all__) == {name for name in dir(paddle.reader) if name[0] != "_"} - {"decorator"}


@pytest.mark.parametrize(
    "stack",
    [
        lambda r: r.xmap_readers(lambda x: (x, -x), numbers(50), 3, 4, order=True),
        lambda r: r.buffered(numbers(50), 5),
        lambda r: r.cache(r.map_readers(max, numbers(9), lambda: [4] * 7)),
        lambda r: r.firstn(r.chain(numbers(3), r.compose(numbers(4), r.buffered(numbers(4), 0))), 6),
        lambda r: batch(r.xmap_readers(abs, r.xmap_readers(str.__len__, lambda: ["a"] * 9, 2, 2), 1, 1), 4),
        lambda r: r.buffered(lambda: [1, None, 2], 2),
    ],
)
def test_stacks_give_what_paddles_give(stack):
    ours = stack(reader)
    assert list(ours()) == list(ours()) == list(stack(paddle.reader)())


def test_shuffle_follows_random_seed_and_differs_between_passes():
    shuffled = reader.shuffle(numbers(500), 50)
    random.seed(1)
    first, second = list(shuffled()), list(shuffled())
    random.seed(1)
    assert list(shuffled()) == first != second
    assert sorted(first) == list(range(500))


def test_shuffle_over_a_map_shuffles_the_records_and_the_buffer_size_is_an_upper_limit():
    mapped = []
    samples = reader.shuffle(
        reader.xmap_readers(lambda x: mapped.append(x) or x, numbers(5000), 2, 40), 5000
    )()
    next(samples)
    assert wait_until(lambda: len(mapped) > 2)
    time.sleep(0.2)
    assert len(mapped) <= 60
    assert max(mapped) > 100


@pytest.mark.parametrize("keep", [lambda source: reader.shuffle(source, 1000), reader.cache])
def test_what_does_not_fit_waits_on_disk(keep, monkeypatch):
    monkeypatch.setenv("HEADRACE_MEMORY", "2MiB")
    kept = keep(lambda: (np.full(20_000, i) for i in range(100)))
    assert sorted(int(sample.max()) for sample in kept()) == list(range(100))


def fails_late():
    yield from range(3)
    raise KeyError("the source")


@pytest.mark.parametrize(
    "decorate",
    [
        lambda source: reader.xmap_readers(abs, source, 2, 4),
        lambda source: reader.buffered(source, 2),
        lambda source: reader.shuffle(reader.xmap_readers(abs, source, 2, 4), 9),
        lambda source: reader.multiprocess_reader([numbers(9), source]),
    ],
)
def test_a_sources_exception_reaches_the_caller(decorate):
    with pytest.raises(KeyError, match="the source"):
        list(decorate(fails_late)())


def test_a_mappers_exception_or_none_names_its_input(monkeypatch):
    def records():
        return [("a.jpg", 1), ("grey.jpg", 0)]

    with pytest.raises(ZeroDivisionError) as caught:
        list(reader.xmap_readers(lambda record: 1 / record[1], records, 2, 4)())
    assert "('grey.jpg', 0)" in notes(caught.value)
    swallowing = reader.xmap_readers(lambda record: record[1] or None, records, 2, 4)
    with pytest.raises(TypeError, match="returned None") as caught:
        list(swallowing())
    assert "('grey.jpg', 0)" in notes(caught.value)
    with pytest.raises(TypeError, match=r"returned None for item 1 .*grey\.jpg"):
        list(reader.map_readers(lambda record: record[1] or None, records)())
    monkeypatch.setenv("HEADRACE_ON_ERROR", "drop")
    assert list(swallowing()) == [1]


@pytest.mark.parametrize("use_pipe", [True, False])
def test_multiprocess_reader_carries_arrays(use_pipe):
    sources = [lambda span=span: ((np.full(20_000, i), i) for i in span) for span in (range(5), range(5, 60))]
    samples = list(reader.multiprocess_reader(sources, use_pipe)())
    assert sorted((int(x.min()), y) for x, y in samples) == [(i, i) for i in range(60)]


def test_multiprocess_reader_takes_a_reader_that_reuses_its_sample():
    def reusing():
        row = [0]
        for row[0] in range(4):
            yield row

    assert list(reader.multiprocess_reader([reusing])()) == [[0], [1], [2], [3]]


@linux_only
def test_case_as_stacks_alternate_under_one_budget_and_stay_flat(tmp_path):
    save(tmp_path / "a.jpg", photo(32, 32))
    script = """
    from headrace.paddle import batch, reader

    def stack(count):
        mapper = lambda record: (np.full((3, 224, 224), 0.5, "f4"), record[1])
        mapped = reader.xmap_readers(mapper, lambda: ((f"{i}.jpg", i) for i in range(count)), 2, 102400)
        return batch(reader.shuffle(mapped, 50000), 64)

    def read(batches, pause):
        labels = []
        for step, samples in enumerate(batches()):
            labels += [label for _, label in samples]
            time.sleep(pause * (step == 1))
        return labels

    order, after = read(stack(40_000), 1), []
    train, test = stack(1500), stack(500)
    for epoch in range(10):
        read(train, 0.1), read(test, 0.1)
        after.append(resident())
    everything = list(range(40_000))
    mixed, growth = np.corrcoef(order, everything)[0, 1], min(after[-4:]) - min(after[:4])
    answer(once=sorted(order) == everything, mixed=mixed, peak=peak(), growth=growth)
    """
    figures = run_script(tmp_path, script, env=os.environ | {"HEADRACE_MEMORY": "256MiB"})
    assert figures["once"]
    assert abs(figures["mixed"]) < 0.03
    # 300 are Paddle's. glibc may keep the read-ahead and two batches, 160 in all, for each of three threads.
    assert figures["peak"] < 850 * MiB
    assert figures["growth"] < 48 * MiB


def _inverse(number, calls):
    calls.append(number)
    try:
        return 1 / (number - 300)
    except Exception:
        return None


class _Inverter:
    def __init__(self, calls):
        self.calls = calls

    def __call__(self, number):
        return self.invert(number)

    def invert(self, number):
        return _inverse(number, self.calls)


@pytest.mark.skipif(sys.gettrace() is not None, reason="another tracer is left alone")
@pytest.mark.parametrize(
    "make",
    [lambda calls: partial(_inverse, calls=calls), lambda calls: lambda n: _inverse(n, calls), _Inverter],
)
def test_an_exception_that_a_mapper_swallowed_is_shown_with_its_none(make):
    for stack in (lambda *both: reader.xmap_readers(*both, 2, 4), reader.map_readers):
        calls = []
        words = r"returned None after it caught ZeroDivisionError: division by zero \(.*test_readers.py, line"
        with pytest.raises(TypeError, match=words) as caught:
            list(stack(make(calls), numbers(400))())
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
        assert calls.count(300) == 1 and sys.gettrace() is None


def test_a_mapper_that_recovers_from_an_exception_keeps_its_result():
    def mapper(number):
        try:
            return 6 // number
        except ZeroDivisionError:
            return 0

    assert list(reader.xmap_readers(mapper, numbers(4), 2, 4)()) == [0, 6, 3, 2]
