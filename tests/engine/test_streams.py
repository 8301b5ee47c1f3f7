import gc
import itertools
import queue
import tempfile
import threading
import time

import numpy as np
import pytest
from support import notes, wait_until

import headrace as hr


def test_the_context_gives_the_epoch_and_a_keyed_generator():
    stream = hr.Stream(lambda c: [(c.epoch, c.rank, c.world_size, c.rng.random())])
    first, again = (
        [next(iter(loader)) for _ in range(2)] for loader in (hr.Loader(stream), hr.Loader(stream))
    )
    assert [item[:3] for item in first] == [(0, 0, 1), (1, 0, 1)]
    assert first == again
    assert first[0][3] != first[1][3]


def test_a_function_with_defaults_is_called_without_the_context():
    assert list(hr.Loader(hr.Stream(lambda count=3: range(count)))) == [0, 1, 2]


def test_filter_refills_batches():
    plan = hr.Pipeline(range(20)).filter(lambda x: x % 3 == 0).map(lambda x: -x).batch(3)
    assert [batch.tolist() for batch in hr.Loader(plan)] == [[0, -3, -6], [-9, -12, -15], [-18]]


@pytest.mark.parametrize("on_error", ["drop", "replace"])
def test_the_next_sample_takes_a_failed_ones_place(on_error):
    loader = hr.Loader(hr.Stream(lambda: [1, 0, 2, 3]).map(lambda x: 6 // x).batch(2), on_error=on_error)
    assert [batch.tolist() for batch in loader] == [[6, 3], [2]]
    assert loader.failures[0].sample == "item 1 of the stream"


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_the_generator_arrives_after_the_batches_before_it(workers):
    def generate():
        yield from range(5)
        raise OSError("the disk went away")

    batches = iter(
        hr.Loader(hr.Stream(generate).filter(lambda _: True).batch(2), workers=workers, on_error="drop")
    )
    assert [next(batches).tolist(), next(batches).tolist()] == [[0, 1], [2, 3]]
    with pytest.raises(OSError, match="went away") as caught:
        next(batches)
    assert notes(caught.value) == "headrace: the stream failed at item 5, in epoch 0"


@pytest.mark.parametrize("workers", [0, 2])
def test_an_abandoned_generator_is_closed(workers):
    closed = threading.Event()

    def generate():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    next(iter(hr.Loader(hr.Stream(generate).map(abs).shuffle(5).batch(2), workers=workers)))
    assert wait_until(closed.is_set)


def test_a_sample_is_delivered_without_waiting_for_the_next():
    requests = queue.Queue()
    answers = iter(hr.Loader(hr.Stream(lambda: iter(requests.get, None)).map(lambda x: x + 1), timeout=20))
    for number in range(300):
        requests.put(number)
        assert next(answers) == number + 1
    requests.put(None)
    assert list(answers) == []


def test_a_window_mixes_within_its_size_and_anew_each_epoch():
    loader = hr.Loader(hr.Stream(lambda: range(2000)).shuffle(100))
    first, second = list(loader), list(loader)
    assert sorted(first) == list(range(2000))
    assert first != second
    assert all(value < place + 100 for place, value in enumerate(first))
    assert np.abs(np.subtract(first, range(2000))).mean() > 50


def heavy():
    return ({"id": i, "data": np.full(20_000, i)} for i in range(200))


def test_a_window_that_does_not_fit_spills_without_changing_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    plan = hr.Stream(heavy).shuffle(150).map(lambda sample: (sample["id"], int(sample["data"][-1])))
    tight = hr.Loader(plan, memory="2MiB")
    order = list(tight)
    assert order == list(hr.Loader(plan, memory="1GiB"))
    assert sorted(order) == [(i, i) for i in range(200)]
    assert tight.stats().peak_bytes <= 2 << 20
    tight.close()
    gc.collect()  # on Windows, the files of both loaders' workers have names until then
    assert not list(tmp_path.iterdir())


def test_a_sample_that_cannot_be_spilled_is_named():
    plan = hr.Stream(heavy).map(lambda sample: {**sample, "lock": threading.Lock()}).shuffle(150)
    with pytest.raises(TypeError, match="cannot pickle") as caught:
        list(hr.Loader(plan, memory="2MiB"))
    assert "of the stream on disk. Shuffle before the map" in notes(caught.value)


def test_resuming_does_not_run_the_last_maps_on_what_was_delivered():
    seen = []
    plan = hr.Stream(lambda: range(12)).map(lambda x: seen.append(x) or x).batch(4)
    loader = hr.Loader(plan, executor="threads")
    loader.load_state_dict(loader.state_dict() | {"position": 2})
    assert [batch.tolist() for batch in loader] == [[8, 9, 10, 11]]
    assert sorted(seen) == [8, 9, 10, 11]


def test_an_abandoned_epochs_generator_has_stopped_before_the_next_starts(tmp_path):
    (tmp_path / "numbers").write_text("".join(f"{i}\n" for i in range(20)))
    with open(tmp_path / "numbers") as shared:

        def generate():
            shared.seek(0)
            for _ in range(20):
                time.sleep(0.01)
                yield int(shared.readline())

        loader = hr.Loader(hr.Stream(generate))
        next(iter(loader))
        assert list(loader) == list(range(20))


def test_a_generator_that_is_used_up_is_no_empty_epoch():
    only = (i for i in range(3))
    loader = hr.Loader(hr.Stream(lambda: only))
    assert list(loader) == [0, 1, 2]
    with pytest.raises(ValueError, match="used up"):
        list(loader)


@pytest.mark.parametrize("then", [lambda stream: stream, lambda stream: stream.filter(np.any)])
def test_a_stream_that_has_shrunk_cannot_be_resumed(then):
    loader = hr.Loader(then(hr.Stream(lambda: range(8)).batch(4)))
    loader.load_state_dict(loader.state_dict() | {"position": 3})
    with pytest.raises(ValueError, match="ended before the place"):
        list(loader)
