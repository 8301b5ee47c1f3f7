import importlib
import json
import os
import random
import sys
import threading
import time
from functools import partial, reduce, update_wrapper
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from support import finish, linux_only, notes, photo, plain, run_script, save, start_script, tone, wait_until

import headrace as hr
from headrace import audio
from headrace.cache.fingerprint import fingerprint, fingerprint_of_record
from headrace.vision import (
    ColorJitter,
    Flip,
    IoUCrop,
    Letterbox,
    Load,
    Mosaic,
    Normalize,
    RandomResizedCrop,
    Resize,
)

needs_mapping = pytest.mark.skipif(sys.platform == "win32", reason="the cache is read there, and not mapped")

AUGMENT = Load(RandomResizedCrop(24), Flip(), Normalize())


@pytest.fixture
def images(tmp_path):
    return hr.Pipeline([save(tmp_path / f"{i}.jpg", photo(60 + i, 80, i)) for i in range(9)])


def epochs(pipeline, count=2, **options):
    with hr.Loader(pipeline, **options) as loader:
        return [plain(list(loader)) for _ in range(count)]


def was_made(pipeline):
    """Whether one epoch had to make any sample anew."""
    loader = hr.Loader(pipeline)
    list(loader)
    return "cache/write" in loader.stats().stage_seconds


@pytest.mark.parametrize("executor", ["inline", "threads", "processes"])
def test_a_cache_changes_no_batch(tmp_path, images, executor):
    resized = images.shuffle().map(Load(Resize(32), Flip(1)))
    cached = resized.cache(tmp_path / "cache")
    expected = epochs(resized.shuffle(seed=0).map(AUGMENT).batch(4))
    assert epochs(cached.shuffle(seed=0).map(AUGMENT).batch(4), executor=executor) == expected
    assert not was_made(images.map(Load(Resize(32), Flip(1))).cache(tmp_path / "cache"))
    assert epochs(cached.split(0.5, 0.5)[1]) == epochs(resized.split(0.5, 0.5)[1])
    assert epochs(cached.bucket(len, 999, list)) == epochs(resized.bucket(len, 999, list))


def test_the_first_epoch_fills_it_and_its_files_are_outside_the_budget(tmp_path):
    pipeline = hr.Pipeline(range(40)).map(lambda x: np.full(1 << 18, x, np.uint8)).cache(tmp_path)
    loader = hr.Loader(pipeline.batch(2), memory="2MiB")
    assert [len(list(loader)), was_made(pipeline), len(list(loader))] == [20, False, 20]
    stats = loader.stats()
    assert stats.mapped_bytes > 10 << 20 and stats.peak_bytes <= 2 << 20 and "10 MiB on disk" in str(stats)


@needs_mapping
def test_load_crops_from_the_mapping_and_other_functions_get_their_own_copy(tmp_path, images):
    class Watching(Load):
        is_built_in = True

        def run_many(self, samples, group):
            are_lent.extend(not sample["image"].flags.writeable for sample in samples)
            return super().run_many(samples, group)

    def darken(sample):
        sample["image"] //= 2
        return sample

    cached = images.map(Load()).cache(tmp_path / "cache")
    assert epochs(cached.map(darken), 3) == epochs(images.map(Load()).map(darken), 3)
    are_lent, crop = [], Watching(Resize((8, 8)))
    expected = epochs(images.map(Load()).map(Load(Resize((8, 8)))).batch(9), 1)
    assert wait_until(lambda: epochs(cached.map(crop).batch(9), 1) == expected and are_lent)
    assert all(are_lent)


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("stalls", [False, True])
def test_crops_from_the_mapping_are_whole_before_a_sample_that_fails(tmp_path, images, executor, stalls):
    def trouble(path):
        if path.endswith("8.jpg") and hr.rng().random() < 0.1:
            time.sleep(stalls)
            raise ValueError
        return path

    def batches(fine, **options):
        odd = images[8:].map(trouble).map(Load(Resize(32)))
        whole = hr.concat(*[hr.concat(fine, odd)] * 20).map(AUGMENT).batch(45)
        return epochs(whole, 1, on_error="drop", workers=1, timeout=0.5, **options)

    resized = images[:8].map(Load(Resize(32)))
    cached = resized.cache(tmp_path / "cache")
    list(cached)
    expected = batches(resized, executor="inline")
    assert sum(len(batch["path"][1]) for batch in expected[0][1]) < 180
    assert batches(cached, executor=executor) == expected


def test_every_kind_of_value_comes_back_as_it_was(tmp_path):
    import torch

    def make(x):
        arrays = (
            np.arange(6.0).reshape(2, 3).T,
            np.zeros((0, 4), "f4"),
            np.array(3, ">i2"),
            np.array(["a", "语"]),
        )
        others = [
            None,
            True,
            2**70,
            float("inf"),
            "\udcff",
            b"\0",
            b"",
            np.float32(x),
            Path("a"),
            ["dict"],
            (),
        ]
        return {"arrays": arrays, 7: others, (1, 2): {"tensor": torch.arange(3)}}

    cached = hr.Pipeline(range(2)).map(make).cache(tmp_path)
    assert repr(list(cached)) == repr(list(cached)) == repr([make(0), make(1)]) and not was_made(cached)
    odd = hr.Pipeline(range(2)).map(lambda x: {"a": [object()]}).cache(tmp_path)
    with pytest.raises(TypeError, match=r"cannot store the object in field 'a'\[0\]"):
        list(hr.Loader(odd, on_error="drop"))


def test_a_changed_file_or_record_is_made_anew(tmp_path):
    path = Path(save(tmp_path / "a.bmp", photo(20, 20, 0)))
    record = {"path": str(path), "boxes": np.float32([[1, 1, 9, 9]])}
    pipeline = hr.Pipeline([record]).map(Load(Letterbox(20))).cache(tmp_path / "cache")
    before, times = pipeline[0], path.stat()
    time.sleep(0.02)
    save(path, photo(20, 20, 1))
    if sys.platform != "win32":  # which does not tell when a file's times were set
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert np.array_equal(pipeline[0]["image"], photo(20, 20, 1)) and not was_made(pipeline)
    record["boxes"] = record["boxes"] + 1
    assert np.array_equal(pipeline[0]["boxes"], before["boxes"] + 1)


def test_changed_ops_are_made_anew(tmp_path, images):
    loads = [Load(Resize(32)), Load(Resize(33)), Load(Resize(32, "nearest")), Load(Resize(32), np.flipud)]
    assert all(was_made(images.map(load).cache(tmp_path / "cache")) for load in loads)
    assert not was_made(images.map(Load(Resize(32), np.flipud)).cache(tmp_path / "cache"))


def test_speech_features_are_kept_and_follow_their_vocabulary_file(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(0.1), 16000)
    features = hr.Pipeline([{"path": tmp_path / "a.wav", "text": "a"}]).map(audio.Load()).map(audio.Fbank())
    for tokens in ("a\nb", "b\na"):
        (tmp_path / "vocabulary").write_text(tokens)
        whole = features.map(audio.Vocabulary(tmp_path / "vocabulary"))
        assert epochs(whole.cache(tmp_path / "cache")) == epochs(whole)
    with pytest.raises(ValueError, match=r"SpecAugment\) is random"):
        features.map(audio.SpecAugment()).cache(tmp_path / "cache")


PROGRAM = """
import functools, math, numpy as np
TABLE = {"a": np.arange(3), "b": {1, "x", 2.5}}
def helper(x): return x + 1
class Scale:
    POWER = 1
    def __init__(self, factor): self.factor = factor
    def __call__(self, x): return x * self.factor ** self.POWER
def outer(shift):
    @functools.lru_cache
    def inner(x, extra=0): return Scale(2)(helper(x)) + shift + extra + int(TABLE["a"].sum()) + math.floor(.5)
    return inner
made = functools.partial(outer(10))
"""


def defined(source):
    space = {"__name__": "users_own"}
    exec(source, space)
    return space["made"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[
            ("x + 1", "x + 2"),
            ("arange(3)", "arange(4)"),
            ("POWER = 1", "POWER = 2"),
            ("Scale(2)", "Scale(3)"),
        ],
        *[("outer(10)", "outer(11)"), ("extra=0", "extra=1"), ("x * self", "x + self"), ("floor", "ceil")],
    ],
)
def test_a_function_is_known_by_its_code_and_what_it_refers_to(tmp_path, old, new):
    def pipeline(source):
        return hr.Pipeline(range(3)).map(defined(source)).cache(tmp_path)

    assert was_made(pipeline(PROGRAM)) and not was_made(pipeline("# a comment\n\n" + PROGRAM))
    changed = PROGRAM.replace(old, new)
    assert list(pipeline(changed)) == list(map(defined(changed), range(3))) != list(pipeline(PROGRAM))


def test_a_function_is_the_same_in_another_run(tmp_path):
    script = PROGRAM + 'loader = hr.Loader(hr.Pipeline(range(3)).map(made).cache("cache")); list(loader)\n'
    script += 'answer(made="cache/write" in loader.stats().stage_seconds)'
    runs = [run_script(tmp_path, script, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"]
    assert runs == [{"made": True}, {"made": False}]


def test_a_key_stands_for_what_cannot_be_compared(tmp_path, images):
    locked = images.map(partial(lambda lock, path: path, threading.Lock()))
    with pytest.raises(TypeError, match=r"cannot tell when map 1 .* refers to a lock.*Pass key="):
        locked.cache(tmp_path / "cache")
    variants = [(32, "a"), (32, "a"), (32, "b"), (33, "b")]
    made = [
        was_made(locked.map(Load(Resize(side))).cache(tmp_path / "cache", key=key)) for side, key in variants
    ]
    assert made == [True, False, True, True]


def test_a_key_mixes_up_neither_data_sets_nor_branches_nor_ops(tmp_path, images):
    class From:
        def __init__(self, start):
            self.start, self.lock = start, threading.Lock()

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return self.start + index

    def adding(amounts):
        return lambda x: x + amounts[0]

    assert [list(hr.Pipeline(From(start)).cache(tmp_path, key=1)) for start in (0, 9)] == [[0, 1], [9, 10]]
    branches = hr.concat(*(hr.Pipeline([1]).map(adding([amount])) for amount in (1, 2)))
    assert list(branches.cache(tmp_path, key=1)) == [2, 3]
    locked = partial(lambda lock, image: image, threading.Lock())
    for side in (8, 9):
        assert len(images.map(Load(Resize(side), locked)).cache(tmp_path, key=1)[0]["image"]) == side


def test_functions_that_differ_in_small_ways_are_told_apart(tmp_path, monkeypatch):
    def up(x):
        return x + 1

    def double(x):
        return 2 * x

    def chain(*steps):
        return lambda x: reduce(lambda value, step: step(value), steps, x)

    def imports_late(x):
        from late_helper import AMOUNT

        return x + AMOUNT

    def check(fn):
        assert hr.Pipeline([5]).map(fn).cache(tmp_path / "cache")[0] == fn(5)

    monkeypatch.syspath_prepend(tmp_path)
    for number, last in enumerate((up, double)):
        (tmp_path / "late_helper.py").write_text("AMOUNT = 1" + "0" * number)
        monkeypatch.delitem(sys.modules, "late_helper", raising=False)
        importlib.invalidate_caches()
        check(imports_late)
        check(chain(up, double, last))
        check(update_wrapper(partial(pow, exp=2 + number), up))
        check((np.log, np.sqrt)[number])


def test_a_global_counts_as_it_is_at_first_use_and_attributes_are_no_globals(tmp_path):
    made = defined("import os\nK, path = 2, open(os.devnull)\nmade = lambda x: K * len(os.path.basename(x))")
    with made.__globals__["path"]:
        pipeline = hr.Pipeline(["a"]).map(made).cache(tmp_path)
        made.__globals__["K"] = 3
        assert pipeline[0] == 3
        made.__globals__["K"] = 2
        assert hr.Pipeline(["a"]).map(made).cache(tmp_path)[0] == 2


@pytest.mark.parametrize(
    ("record", "path_of"),
    [
        (lambda path: np.array([path])[0], str),
        (lambda path: SimpleNamespace(file=path), lambda record: record.file),
        (lambda path: path[:-4].encode(), lambda stem: stem.decode() + ".png"),
    ],
)
def test_a_file_is_watched_however_the_record_leads_to_it(tmp_path, record, path_of):
    for seed in range(2):
        path = save(tmp_path / "a.png", photo(9, 9 + seed, seed))
        pipeline = hr.Pipeline([record(path)]).map(path_of).map(Load()).cache(tmp_path / "cache")
        assert np.array_equal(pipeline[0]["image"], photo(9, 9 + seed, seed)) and not was_made(pipeline)


def test_a_function_that_works_in_place_is_not_taken_for_random(tmp_path):
    def halve(sample):
        random.random()  # as if the training loop had drawn meanwhile
        sample["x"] //= 2
        return sample

    pipeline = hr.Pipeline([8]).map(lambda x: {"x": np.array([x])}).map(halve).cache(tmp_path)
    assert pipeline[0]["x"] == 4


def test_the_parts_of_a_concat_share_one_cache(tmp_path):
    list(hr.Loader(hr.concat(*(hr.Pipeline([-n]) for n in range(50))).map(abs).cache(tmp_path)))
    assert len(list(tmp_path.glob("*/*.data"))) == 1


def test_a_dataset_of_the_users_own_is_asked_again_only_for_a_few(tmp_path):
    class Squares:
        def __len__(self):
            return 2000

        def __getitem__(self, index):
            with open(tmp_path / "asked", "a") as log:
                log.write(".")
            return index**2

    pipeline = hr.Pipeline(Squares()).cache(tmp_path / "cache")
    assert list(hr.Loader(pipeline)) == [n**2 for n in range(2000)]
    assert len(pipeline[:4].map(str).cache(tmp_path / "cache").bucket(float, 99, list, max_waste=1)) == 1
    (tmp_path / "asked").unlink()
    assert list(hr.Loader(pipeline)) == [n**2 for n in range(2000)]
    assert 0 < (tmp_path / "asked").stat().st_size < 100


@pytest.mark.parametrize("op", [Flip(), RandomResizedCrop(9), ColorJitter.ssd(), IoUCrop()], ids=range(4))
def test_a_random_op_before_it_is_refused_at_once(tmp_path, images, op):
    with pytest.raises(ValueError, match=r"map 1 \(Load\) is random.*after the cache"):
        images.map(Load(Resize(32), op)).cache(tmp_path)


@pytest.mark.filterwarnings("ignore:.*global generator")
@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize(
    "fn", [lambda _: hr.rng().random(), lambda _: np.random.rand(), lambda path: AUGMENT(path)], ids=range(3)
)
def test_a_random_function_before_it_is_an_error_under_any_policy(tmp_path, images, fn, executor):
    with pytest.raises(ValueError, match=r"map 1 \(<lambda>\) is random"):
        list(hr.Loader(images.map(fn).cache(tmp_path / "cache"), on_error="drop", executor=executor))


def test_a_failure_names_its_stage_and_is_not_kept(tmp_path):
    pipeline = hr.Pipeline([str(tmp_path / "late.png")]).map(Load()).cache(tmp_path / "cache")
    with pytest.raises(FileNotFoundError) as caught:
        list(hr.Loader(pipeline))
    assert "in map 1 (Load)" in notes(caught.value) and "index 0" in notes(caught.value)
    save(tmp_path / "late.png", photo(9, 9))
    assert pipeline[0]["image"].shape == (9, 9, 3)


WRITER = """
    def make(x):
        return {"x": x, "data": np.full(1 + x * 7919 % 60_000, x, np.int32)}

    def is_right(sample):
        return np.array_equal(sample["data"], make(sample["x"])["data"])

    pipeline = hr.Pipeline(range(int(sys.argv[1]))).map(make).cache("cache")
"""


@linux_only
def test_writers_that_are_killed_at_random_moments_leave_no_wrong_sample(tmp_path):
    script = """
    import itertools, random, signal
    rng = random.Random(0)
    for round in itertools.count():
        if round >= 25 and hr.Loader(pipeline).stats().mapped_bytes:  # a busy machine needs more
            break
        writers = []
        for seed in (2 * round, 2 * round + 1):
            if not (pid := os.fork()):
                loader = hr.Loader(pipeline.shuffle(seed=seed), executor="threads")
                os._exit(0 if all(map(is_right, loader)) else 7)
            writers.append(pid)
        for pid in writers:
            time.sleep(rng.uniform(0.002, 0.02) * max(round - 24, 1))
            os.kill(pid, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != 7
    loader = hr.Loader(pipeline)
    stored = loader.stats().mapped_bytes
    answer(stored=stored, right=sum(is_right(sample) and sample["x"] == x for x, sample in enumerate(loader)))
    """
    result = run_script(tmp_path, WRITER + script, 1500)
    assert result["right"] == 1500 and result["stored"] > 0


def test_damaged_files_cost_only_time(tmp_path):
    def pipeline():
        return hr.Pipeline(range(60)).map(lambda x: np.full(300, x)).cache(tmp_path)

    expected, rng = plain(list(pipeline())), random.Random(0)
    for attempt in range(30):
        file = rng.choice(sorted(path for path in tmp_path.glob("*/*") if path.stat().st_size))
        data = np.fromfile(file, np.uint8)
        data[rng.choices(np.flatnonzero(data), k=40)] = rng.randrange(256)
        data[: len(data) // (1 + attempt % 2)].tofile(file)
        assert plain(list(pipeline())) == expected
    assert not was_made(pipeline())


@linux_only
def test_a_full_disk_is_said_and_training_goes_on(tmp_path):
    script = """
    resource.setrlimit(resource.RLIMIT_FSIZE, (MiB, MiB))
    loader = hr.Loader(pipeline, executor="threads")
    answer(right=sum(sum(map(is_right, loader)) for _ in range(2)), stored=loader.stats().mapped_bytes)
    """
    out, errors = finish(start_script(tmp_path, WRITER + script, 40))
    assert json.loads(out) == {"right": 80, "stored": 1 << 20}
    assert errors.count("cannot write to the cache in") == 1 and "Training goes on" in errors


def test_a_records_key_is_its_fingerprint():
    arrays = (
        np.float32([[1, 2], [3, 4]]).T,
        np.zeros((0, 4)),
        np.arange(3000),
        np.array(True),
        np.array(["é"]),
    )
    for record in ({"a": [1.5, None, ("é\udcff", {2: arrays})]}, [b"bytes", np.int8(3)], {(1, 2): 3}):
        assert fingerprint_of_record(record) == fingerprint(record)


@needs_mapping
def test_partners_are_lent_and_read_again_if_their_file_changed(tmp_path, images):
    class Watching(Load):
        is_built_in = True

        def _load(self, samples, context):
            are_lent.append(samples[1] and bool(samples._conditions))
            if harms and are_lent[-1]:
                for file in tmp_path.rglob("*.data"):
                    os.truncate(file, 0)
            return super()._load(samples, context)

    are_lent, harms, resized = [], False, images.map(Load(Resize(32)))
    expected = epochs(resized.map(Load(Mosaic(32))), 1)
    cached = resized.cache(tmp_path).map(Watching(Mosaic(32)))
    assert wait_until(lambda: epochs(cached, 1, executor="inline") == expected and are_lent[-1])
    harms, are_lent[:] = True, []
    assert epochs(cached, 1, executor="inline") == expected and any(are_lent)
