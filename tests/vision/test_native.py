"""A task's one native call gives what `Load` gives sample by sample, and leaves the rest to it."""

import io
import os
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import notes, photo, plain, save

import headrace as hr
from headrace.vision import (
    CenterCrop,
    Flip,
    Load,
    Normalize,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    native,
)
from headrace.vision.render import kernels

pytestmark = pytest.mark.skipif(kernels.IN_USE == "portable", reason="the native decoder needs AVX2 or NEON")
FILTERS = "nearest", "bilinear", "bicubic", "lanczos"


@pytest.fixture
def outcomes(monkeypatch):
    """For each sample that native code was given: whether it loaded it, or the index that it made."""
    seen, load = [], native.load

    def counted(*arguments):
        seen.extend((result := load(*arguments))[0])
        return result

    monkeypatch.setattr(native, "load", counted)
    return seen


def epochs(records, load, count=1, **options):
    plan = hr.Pipeline(records).map(load).batch(len(records))
    with hr.Loader(plan, executor="inline", seed=2**70 + 3, **options) as loader:
        return [plain(batch) for _ in range(count) for batch in loader]


def one_by_one(*ops, **options):
    load = Load(*ops, **options)
    load.runs_many = False
    return load


def jpeg(height, width, **options):
    Image.fromarray(photo(height, width, height)).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def random_ops(rng):
    def size():
        return rng.choice([rng.randint(8, 60), (rng.randint(1, 60), rng.randint(1, 60))])

    def window():
        scale, ratio = rng.choice([(0.08, 1), (0.9, 3), (0, 0.01)]), rng.choice([(0.75, 4 / 3), (5, 9)])
        return RandomResizedCrop(size(), scale, ratio, rng.choice(FILTERS))

    sized = [window, lambda: CenterCrop(size()), lambda: RandomCrop(size())]
    others = [
        lambda: Resize(rng.randint(60, 200), rng.choice(FILTERS)),
        lambda: Flip(rng.random(), rng.random() < 0.5),
    ]
    ops = [rng.choice([*others, *others, window])() for _ in range(rng.randint(0, 2))]
    ops += [Resize(64)] * any(isinstance(op, RandomResizedCrop) for op in ops)
    ops.append(rng.choice([*sized, lambda: Resize((31, 40), rng.choice(FILTERS))])())
    return ops + [Flip()] * rng.randint(0, 1) + [Normalize(bgr=rng.random() < 0.5)] * rng.randint(0, 1)


def test_random_chains_of_ops_on_files_bytes_and_pixels(tmp_path, outcomes):
    rng, sizes = random.Random(0), [(61, 63), (64, 900), (333, 217), (480, 640), (1001, 777)]
    files = [jpeg(*size, subsampling=sampling) for size in sizes for sampling in (0, 1, 2)]
    for number, data in enumerate(files):
        (tmp_path / f"{number} é.jpg").write_bytes(data)
    grey = save(tmp_path / "grey.jpg", photo(500, 400)[..., 0])
    kinds = (
        [grey, *map(str, tmp_path.glob("*é.jpg"))],
        [{"bytes": data, "label": 3} for data in files],
        [{"image": photo(*size), "name": "a"} for size in sizes],
    )
    for round in range(90):
        ops, options, records = random_ops(rng), {"full_decode": round % 4 == 0}, kinds[round % 3]
        assert epochs(records, Load(*ops, **options), 2) == epochs(records, one_by_one(*ops, **options), 2), (
            ops
        )
    assert sum(map(bool, outcomes)) > 0.95 * len(outcomes) > 1500


def test_what_is_unusual_takes_the_other_path_beside_the_rest(tmp_path, outcomes):
    def turned(orientation, **options):
        exif = Image.Exif()
        exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
        return jpeg(90, 120, exif=exif, **options)

    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation = "%d"/></x:xmpmeta>'
    usual = [jpeg(90, 120), turned(1), jpeg(90, 120, xmp=xmp % 1), jpeg(90, 120, restart_marker_rows=1)]
    unusual = [*map(turned, range(2, 9)), jpeg(90, 120, xmp=xmp % 6), jpeg(90, 120, progressive=True)]
    unusual += [Path(save(tmp_path / "a.png", photo(90, 120))).read_bytes(), bytearray(usual[0])]
    records, ops = [{"bytes": data} for data in usual + unusual], (RandomResizedCrop(32), Flip())
    assert epochs(records, Load(*ops)) == epochs(records, one_by_one(*ops))
    assert list(map(bool, outcomes)) == [True] * len(usual) + [False] * len(unusual)


@pytest.mark.parametrize("fault", ["missing", "folder", "cut off", "too small", "too large"])
def test_a_bad_sample_fails_by_name(tmp_path, fault):
    paths = [save(tmp_path / f"{number}.jpg", photo(90, 120)) for number in range(4)]
    contents = {"cut off": jpeg(90, 120)[:-400], "too small": jpeg(20, 90), "too large": jpeg(200, 200)}
    os.remove(paths[2])
    if fault == "folder":
        os.mkdir(paths[2])
    elif fault in contents:
        Path(paths[2]).write_bytes(contents[fault])
    load = Load(CenterCrop(32), max_pixels=20_000)
    with pytest.raises((OSError, ValueError)) as caught:
        epochs(paths, load)
    assert "2.jpg" in notes(caught.value)
    assert epochs(paths, load, on_error="drop") == epochs([*paths[:2], paths[3]], load)


@pytest.mark.parametrize("stored", [False, True])
def test_an_index_is_made_once_and_serves_both_paths(tmp_path, monkeypatch, outcomes, stored):
    if stored:
        monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "index"))
    records = [{"bytes": jpeg(300 + number, 400)} for number in range(6)]
    assert epochs(records, Load(RandomCrop(50)), 2) == epochs(records, one_by_one(RandomCrop(50)), 2)
    assert [outcome is True for outcome in outcomes] == [False] * 6 + [True] * 6 and all(outcomes)
    epochs(records, Load(RandomCrop(50)))
    assert [outcome is True for outcome in outcomes[12:]] == [stored] * 6


def test_a_files_key_changes_with_any_bit_and_with_its_length():
    rng, keys = np.random.default_rng(0), []
    for data in (bytes(300), rng.bytes(300)):
        flipped = np.frombuffer(data, np.uint8) ^ np.packbits(np.eye(2400, dtype=np.uint8), axis=1)
        keys += [native.key_of(bytes(row)) for row in flipped] + [
            native.key_of(data[:n]) for n in range(1, 301)
        ]
    assert len({key[:6] for key in keys}) == len({key[-6:] for key in keys}) == len(keys)
