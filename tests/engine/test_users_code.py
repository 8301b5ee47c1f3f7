"""What people's own functions do: share objects, hold generators, edit records and reuse arrays."""

import logging
import os
import random
import threading
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
from support import MiB, measures_memory, photo, plain, run_script, save

import headrace as hr
from headrace.core.footprint import weigh
from headrace.vision import Load, Resize

pytestmark = pytest.mark.usefixtures("no_process_is_left")
everywhere = pytest.mark.parametrize("executor", ["inline", "threads", "auto"])


def epochs(plan, count=1, **options):
    with hr.Loader(plan, **({"workers": 2} | options)) as loader:
        return [list(loader) for _ in range(count)]


def test_built_in_stages_stay_in_this_process_and_a_users_function_leaves_it(tmp_path):
    images = hr.Pipeline([save(tmp_path / "a.jpg", photo(20, 20))] * 4).map(Load(Resize(8)))
    with hr.Loader(images.batch(2)) as loader:
        assert len(list(loader)) == 2 and loader._resources.pool.shared is None
    assert os.getpid() not in epochs(images.map(lambda _: os.getpid()))[0]


class Padder:
    """Like a tokenizer, it keeps a call's options in itself."""

    def __init__(self, held=None):
        self.held = held

    def __call__(self, length):
        self.length = length
        time.sleep(0.001)
        return self.length


@pytest.mark.parametrize("held", [None, threading.Lock()], ids=["picklable", "not picklable"])
def test_an_object_is_never_in_two_calls_at_once(held, caplog):
    with caplog.at_level(logging.WARNING, "headrace"):
        assert epochs(hr.Pipeline(range(80)).map(Padder(held)), 2, workers=4) == [list(range(80))] * 2
    assert caplog.text.count("one call at a time") == (held is not None)


def test_a_result_that_cannot_be_pickled_moves_the_work_here_without_a_gap():
    plan = (
        hr.Pipeline(range(40))
        .map(lambda x: (x, threading.Lock() if x == 25 else None))
        .batch(4, collate=list)
    )
    assert [x for batch in epochs(plan)[0] for x, _ in batch] == list(range(40))


class Jitter:
    def __init__(self):
        self.own = np.random.default_rng(1), random.Random(1), np.random.RandomState(1)

    def __call__(self, _):
        return [*(generator.random() for generator in self.own), random.random(), np.random.rand()]


def test_held_and_global_generators_differ_by_sample_and_epoch_and_repeat():
    plan, before = hr.Pipeline(range(12)).map(Jitter()).batch(3), random.getstate()
    drawn = epochs(plan, 2)
    assert len(np.unique(drawn)) == 2 * 12 * 5
    assert plain(drawn) == plain(epochs(plan, 2, workers=3)) == plain(epochs(plan, 2, executor="inline"))
    assert random.getstate() == before


def test_workers_see_each_epochs_state(tmp_path):
    (tmp_path / "schedule.py").write_text(
        "SIZE = 0\nclass Config:\n    size = 0\ndef size(_): return [SIZE, Config.size]"
    )
    script = """
    import schedule

    class Own:
        def __call__(self, sizes):
            return [*sizes, self.size, size]

    loader, seen = hr.Loader(hr.Pipeline(range(8)).map(schedule.size).map(own := Own()), workers=2), []
    for size in (1, 2, 3):
        schedule.SIZE = schedule.Config.size = own.size = size
        seen.append(np.unique(list(loader)).tolist())
    answer(seen=seen)
    """
    assert run_script(tmp_path, script)["seen"] == [[1], [2], [3]]


@everywhere
def test_editing_a_record_does_not_reach_the_data(executor):
    def shift(record):
        record["points"] += 1
        record["tags"].append("seen")
        return record["points"].tolist(), len(record["tags"])

    records = [{"points": np.array([n]), "tags": []} for n in range(5)]
    assert (
        epochs(hr.Pipeline(records).map(shift), 3, executor=executor)
        == [[([n + 1], 1) for n in range(5)]] * 3
    )


@everywhere
@pytest.mark.parametrize("size", [2, 20_000])
def test_a_sample_is_what_it_was_when_it_was_given(executor, size):
    sample = {"n": 0, "row": np.zeros(size)}

    def refill(n):
        sample["n"] = sample["row"][:] = n
        return sample

    for plan in (hr.Stream(lambda: map(refill, range(8))), hr.Pipeline(range(8)).map(refill)):
        (batch,) = epochs(plan.batch(8), executor=executor, workers=1)[0]
        assert batch["n"].tolist() == batch["row"][:, -1].tolist() == list(range(8))


@dataclass
class Clip:
    frames: object


def test_containers_of_any_kind_are_weighed():
    array = np.zeros(MiB, np.uint8)
    for sample in (
        Clip(array),
        deque([array]),
        Clip(Clip([array])),
        {bytes(MiB): 1},
        np.array([array, None], object),
    ):
        assert MiB < weigh(sample)[1] < 1.1 * MiB


@measures_memory
def test_what_pillow_frees_after_a_large_image_goes_back_to_the_system(tmp_path):
    large = np.tile(photo(100, 100), (30, 30, 1))
    save(tmp_path / "0.tif", large), save(tmp_path / "1.webp", large, method=0)
    save(tmp_path / "2.png", large, compress_level=1), save(tmp_path / "small.jpg", photo(99, 99))
    script = """
    from PIL import Image
    from headrace.vision import Load, Resize
    Image.init()
    files = [["0.tif", "1.webp", "2.png"][n % 3] if n % 10 == 0 else "small.jpg" for n in range(150)]
    before = resident()
    loader = hr.Loader(hr.Pipeline(files).map(Load(Resize((32, 32)))).batch(8), memory="128MiB", workers=16)
    answer(count=sum(len(batch["image"]) for batch in loader), grew=peak() - before)
    """
    result = run_script(tmp_path, script)
    assert result["count"] == 150 and result["grew"] < 1.2 * 128 * MiB


def test_records_that_are_one_object_are_edited_apart():
    def count(record):
        record["seen"] += 1
        return record["seen"]

    assert epochs(hr.Pipeline([{"seen": 0}] * 200).map(count)) == [[1] * 200]


def test_a_generator_behind_much_data_is_found():
    class Annotated:
        def __init__(self):
            self.annotations = [[{"box": [n]} for n in range(100)] for _ in range(300)]
            self.transforms = [{"inner": Jitter()}]

        def __call__(self, n):
            return self.transforms[0]["inner"](n)[0]

    assert len(set(epochs(hr.Pipeline(range(64)).map(Annotated()))[0])) == 64


def test_maps_on_either_side_of_a_window_draw_apart():
    plan = (
        hr.Stream(lambda: range(9))
        .map(lambda _: random.random())
        .shuffle(2)
        .map(lambda x: [x, random.random()])
    )
    drawn = epochs(plan)
    assert len(np.unique(drawn)) == 18 and drawn == epochs(plan, executor="inline")


def test_workers_run_what_the_script_has_and_not_what_is_on_disk(tmp_path):
    module = """
import multiprocessing, threading
from concurrent.futures import ThreadPoolExecutor
POOL, LOCK, EPOCH = ThreadPoolExecutor(1), threading.Lock(), multiprocessing.Value("i", 0)
POOL.submit(int).result()
def step(x): return 0
def load(x):
    with LOCK:
        return POOL.submit(step, x).result() + 1
def epoch(x): return EPOCH.value
"""
    (tmp_path / "own.py").write_text(module)
    (tmp_path / "sizes.py").write_text("SCALE = 1")
    script = """
    import functools, own, pathlib, sizes
    from PIL import ImageFile

    @functools.lru_cache
    def by_name(x):
        return [x * getattr(sizes, "scale".upper()), ImageFile.LOAD_TRUNCATED_IMAGES, os.getpid() != parent]

    def first(*maps):
        return next(iter(hr.Loader(functools.reduce(hr.Pipeline.map, maps, hr.Pipeline([3])))))

    parent = os.getpid()
    own.step, sizes.SCALE, own.EPOCH.value, ImageFile.LOAD_TRUNCATED_IMAGES = lambda x: 10 * x, 2, 7, True
    pathlib.Path("own.py").write_text(pathlib.Path("own.py").read_text().replace("+ 1", "+ 1000"))
    loaded = first(own.load, lambda x: [x, os.getpid() != parent])
    answer(loaded=loaded, named=first(by_name), epoch=first(own.epoch))
    """
    result = run_script(tmp_path, script)
    assert result == {"loaded": [31, True], "named": [6, True, True], "epoch": 7}


@measures_memory
def test_large_arrays_are_not_copied_for_each_worker(tmp_path):
    script = """
    class Tokens:
        def __init__(self):
            np.save("tokens.npy", np.arange(8 * MiB))
            self.mapped, self.held = np.load("tokens.npy", mmap_mode="r")[5::2], np.ones(8 * MiB)
        def __len__(self): return 40
        def __getitem__(self, n): return int(self.mapped[n] + self.held.sum()) - 8 * MiB

    loader = hr.Loader(hr.Pipeline(tokens := Tokens()), workers=3)
    first = list(loader)
    tokens.held[0] = 2
    second = list(loader)
    own = [child.memory_info() for child in psutil.Process().children(recursive=True)]
    answer(values=[first, second], most=max(memory.rss - memory.shared for memory in own))
    """
    result = run_script(tmp_path, script)
    assert result["values"] == [list(range(5, 85, 2)), list(range(6, 86, 2))] and result["most"] < 50 * MiB


def test_workers_run_a_modules_code_as_it_was_imported_and_under_its_wrappers(tmp_path):
    source = """
import functools

def generated(function):  # as NumPy 1 wraps its own
    wrapper = lambda x: function(x) + 1
    wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__, co_filename="<generated>")
    return functools.update_wrapper(wrapper, function)

@generated
def scale(x):
    return x * 10
"""
    (tmp_path / "own.py").write_text(source)
    script = """
    import own, pathlib
    file = pathlib.Path(own.__file__)
    file.write_text(file.read_text().replace("x * 10", "x * 2000"))
    os.mkdir("inner"), sys.path.insert(0, os.path.join(file.parent, "inner", ".."))
    answer(values=list(hr.Loader(hr.Pipeline(range(3)).map(own.scale), executor="processes", workers=1)))
    """
    assert run_script(tmp_path, script)["values"] == [1, 11, 21]
