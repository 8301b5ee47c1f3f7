"""The entropy index in a loader: when it is built, where it is kept, and that it changes nothing."""

import os
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import KiB, MiB, photo, plain, save

import headrace as hr
from headrace.vision import Expand, IoUCrop, Load, Normalize, RandomCrop, RandomResizedCrop, Resize
from headrace.vision.decode import entropy
from headrace.vision.render import kernels

CROP = Load(RandomCrop(32))


@pytest.fixture
def records(tmp_path):
    kinds = [{"subsampling": 0}, {}, {"restart_marker_rows": 1}, {"progressive": True}]
    paths = [save(tmp_path / f"{i}.jpg", photo(260 + i, 400, i), **kinds[i % 4]) for i in range(12)]
    return hr.Pipeline([{"path": path, "boxes": np.float32([[90, 80, 200, 190]])} for path in paths])


def without_index(pipeline, epoch):
    """All through libjpeg."""
    loader = hr.Loader(pipeline, executor="inline")
    loader.set_epoch(epoch)
    with mock.patch.object(entropy, "AVAILABLE", False):
        batches = plain(list(loader))
    assert loader.stats().index_bytes == 0
    return batches


@contextmanager
def walks():
    """Grows with each walk through a whole file in this process."""
    calls, build, decode = [], entropy.build, entropy.decode

    def counted_decode(*arguments):
        made = decode(*arguments)
        calls.extend(["while decoding"] * bool(made))
        return made

    with mock.patch.multiple(
        entropy, build=lambda data: calls.append("alone") or build(data), decode=counted_decode
    ):
        yield calls


@pytest.fixture
def built():
    with walks() as calls:
        yield calls


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize(
    "ops",
    [[RandomResizedCrop(96)], [RandomResizedCrop(20)], [Expand(), IoUCrop(), Resize((99, 99))]],
    ids=range(3),
)
def test_batches_are_the_same_with_it_and_without(records, ops, executor):
    pipeline = records.shuffle().map(Load(*ops, Normalize())).batch(4)
    with hr.Loader(pipeline, executor=executor) as loader:
        for epoch in range(4):
            assert plain(list(loader)) == without_index(pipeline, epoch)
        stats = loader.stats()
    assert 0 < stats.index_bytes <= stats.held_bytes and "of that memory" in str(stats)
    assert loader.stats().held_bytes == 0


def test_worker_processes_share_what_any_of_them_built(records):
    def count_builds(record):
        with walks() as calls:
            CROP(record)
        return len(calls)

    with hr.Loader(records.shuffle().map(count_builds), executor="processes", workers=3) as loader:
        assert sum(sum(loader) for _ in range(5)) == 9


def test_the_first_pass_builds_it_in_the_walk_that_decodes(records, built):
    inline = hr.Loader(records.map(CROP), executor="inline")
    assert [(len(list(inline)), len(built)) for _ in range(3)] == [(12, 9)] * 3
    assert set(built) == {"while decoding" if kernels.IN_USE != "portable" else "alone"}


def test_images_that_are_used_whole_get_none(records):
    loader = hr.Loader(records.map(Load(Resize(200))))
    assert [len(list(loader)) for _ in range(2)] == [12, 12] and loader.stats().index_bytes == 0


@pytest.mark.parametrize("in_a_folder", [False, True])
def test_it_is_never_trusted_for_a_file_that_has_changed(tmp_path, monkeypatch, in_a_folder):
    if in_a_folder:
        monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "a.jpg"
    pipeline = hr.Pipeline([str(path)] * 4).map(CROP)
    loader = hr.Loader(pipeline)
    for epoch in range(4):
        save(path, photo(200, 400, epoch))
        os.truncate(path, 99_000)  # the same size and time for all
        os.utime(path, (0, 0))
        found = plain(list(loader))
        with monkeypatch.context() as plain_run:
            plain_run.delenv("HEADRACE_CACHE", raising=False)
            assert found == without_index(pipeline, epoch)


def test_a_folder_keeps_it_between_runs_and_out_of_the_budget(tmp_path, records, monkeypatch, built):
    expected = without_index(records.map(CROP), 1)
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    for _ in range(2):
        loader = hr.Loader(records.map(CROP), executor="inline")
        assert [plain(list(loader)) for _ in range(2)][1] == expected
        assert (len(built), loader.stats().index_bytes) == (9, 0)


def test_a_folder_that_cannot_be_written_is_said(tmp_path, records, monkeypatch):
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "0.jpg"))
    loader = hr.Loader(records.map(CROP))
    with pytest.warns(UserWarning, match="cannot write to HEADRACE_CACHE"):
        assert [len(list(loader)) for _ in range(2)] == [12, 12]
    assert loader.stats().index_bytes


def test_what_does_not_fit_is_done_without_and_a_batch_comes_first(tmp_path):
    data = Path(save(tmp_path / "a.jpg", photo(256, 256), subsampling=0)).read_bytes()
    sizes = [1]

    def load(number):
        CROP({"bytes": data + b"%d" % number})
        return np.zeros(sizes[0], np.uint8)

    loader = hr.Loader(hr.Pipeline(range(1200)).map(load), memory="1.5MiB", workers=1, executor="threads")
    assert [len(list(loader)) for _ in range(2)] == [1200] * 2
    stats = loader.stats()
    assert (
        stats.index_is_full
        and "Set HEADRACE_CACHE" in str(stats)
        and 100 * KiB < stats.index_bytes < 0.8 * MiB
    )
    sizes[0] = 1480 * KiB
    next(iter(loader))
    assert loader.stats().index_bytes < 56 * KiB and loader.stats().peak_bytes <= 1.5 * MiB
