"""`.cache` over remote objects."""

import os

import numpy as np
import pytest
from cluster.storage import server_that_answers, server_without_ranges
from support import photo, save

import headrace as hr
from headrace.vision import Load


def one_epoch(urls, folder, *maps, **options):
    pipeline = hr.Pipeline(urls)
    for fn in maps or [Load()]:
        pipeline = pipeline.map(fn)
    with hr.Loader(pipeline.cache(folder), **options) as loader:
        return list(loader), "cache/write" in loader.stats().stage_seconds


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_listing_vouches_for_all_objects(s3, tmp_path, executor):
    for number in range(60):
        save(s3.folder / f"{number}.png", photo(8, 8, number))
    urls = [f"{s3.url}/{number}.png" for number in range(60)]
    assert one_epoch(urls, tmp_path / "cache", executor=executor)[1]
    before = len(s3.relay.requests)
    samples, was_made = one_epoch(urls, tmp_path / "cache", executor=executor)
    assert not was_made and np.array_equal(samples[33]["image"], photo(8, 8, 33))
    assert len(s3.relay.requests) - before <= 3


@pytest.mark.parametrize("executor", ["threads", "processes"])
@pytest.mark.parametrize("maps", [(), (lambda url: {"bytes": hr.read_bytes(url)}, Load())])
def test_one_object_is_replaced_by_another_of_its_size(tmp_path, executor, maps):
    for number in range(100):
        os.utime(save(tmp_path / f"{number}.bmp", photo(8, 8, number)), (0, 1000))
    with server_without_ranges(tmp_path) as site:
        urls = [f"{site}/{number}.bmp" for number in range(100)]
        made = [one_epoch(urls, tmp_path / "cache", *maps, executor=executor)[1] for _ in range(2)]
        save(tmp_path / "77.bmp", photo(8, 8, 500))
        samples, _ = one_epoch(urls, tmp_path / "cache", *maps, executor=executor)
    assert made == [True, False] and np.array_equal(samples[77]["image"], photo(8, 8, 500))


def test_an_object_without_a_stamp_is_kept_for_one_run(tmp_path):
    file, asked = tmp_path / "a.png", []
    with server_that_answers(lambda target: asked.append(1) or (200, {}, file.read_bytes())) as site:
        for seed in range(2):
            save(file, photo(8, 8, seed))
            with hr.Loader(hr.Pipeline([f"{site}/a.png"]).map(Load()).cache(tmp_path / "cache")) as loader:
                assert np.array_equal(next(iter(loader))["image"], photo(8, 8, seed))
                asked.clear()
                assert np.array_equal(next(iter(loader))["image"], photo(8, 8, seed)) and not asked
