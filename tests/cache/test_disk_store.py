import os

import pytest
import xxhash

from headrace.cache.disk_store import DiskStore


def key(number):
    return xxhash.xxh3_128_digest(b"%d" % number)


@pytest.mark.parametrize("has_pread", [True, False])
def test_entries_outgrow_the_tables_first_level(tmp_path, monkeypatch, has_pread):
    if not has_pread:
        monkeypatch.delattr(os, "pread", raising=False)
    writers, count = [DiskStore(str(tmp_path)) for _ in range(2)], 25_000 if has_pread else 99
    for number in range(count):
        writers[number % 2].put(key(number), [b"%d" % number])
    for number in range(count):
        assert writers[number % 3 % 2].get(key(number)) == b"%d" % number
    assert writers[0].get(key(count)) is None


def test_more_writers_than_it_keeps_open(tmp_path):
    for number in range(80):
        DiskStore(str(tmp_path)).put(key(number), [b"%d" % number])
    reader = DiskStore(str(tmp_path))
    assert [int(reader.get(key(number)).tobytes()) for number in range(80)] == list(range(80))
