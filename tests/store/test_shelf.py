import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import xxhash

import headrace as hr
from headrace.store.shelf import Shelf
from headrace.vision import Load, RandomCrop, Resize, entropy

STORED = Path(__file__).with_name("version_1.tar.gz")


def key(number):
    return xxhash.xxh3_128_digest(b"%d" % number)


@pytest.mark.parametrize("has_pread", [True, False])
def test_entries_outgrow_the_tables_first_level(tmp_path, monkeypatch, has_pread):
    if not has_pread:
        monkeypatch.delattr(os, "pread", raising=False)
    writers, count = [Shelf(str(tmp_path)) for _ in range(2)], 25_000 if has_pread else 99
    for number in range(count):
        writers[number % 2].put(key(number), [b"%d" % number])
    for number in range(count):
        assert writers[number % 3 % 2].get(key(number)) == b"%d" % number
    assert writers[0].get(key(count)) is None


def test_more_writers_than_it_keeps_open(tmp_path):
    for number in range(80):
        Shelf(str(tmp_path)).put(key(number), [b"%d" % number])
    reader = Shelf(str(tmp_path))
    assert [int(reader.get(key(number)).tobytes()) for number in range(80)] == list(range(80))


def stored_pipelines(folder):
    records = hr.Pipeline([{"bytes": (folder / "a.jpg").read_bytes(), "label": 3}])
    return records.map(Load(Resize(8))).cache(folder / "cache"), records.map(Load(RandomCrop(8)))


def test_version_1_opens_whole(tmp_path, monkeypatch):
    with tarfile.open(STORED) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    files = sorted(tmp_path.rglob("*"))
    cached, cropped = stored_pipelines(tmp_path)
    expected, given, decode = cropped[0]["image"], [], entropy.decode
    assert np.array_equal(cached[0]["image"], Load(Resize(8))(tmp_path / "a.jpg")["image"])
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        entropy, "decode", lambda *arguments: given.append(arguments[1]) or decode(*arguments)
    )
    assert np.array_equal(cropped[0]["image"], expected)
    assert given == [entropy.build((tmp_path / "a.jpg").read_bytes())]
    assert sorted(tmp_path.rglob("*")) == files  # nothing had to be written again
