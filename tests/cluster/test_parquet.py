"""Parquet and resumed shards from real servers."""

import itertools
import re

import pytest
from cluster.storage import server_without_ranges
from parquet_files import write_rows
from support import KiB, plain, write_shards

import headrace as hr


def batches_of(files, **options):
    return list(map(plain, hr.Loader(hr.sources.parquet(files).shuffle(10).batch(4), **options)))


def test_remote_rows_equal_local_ones(storage):
    write_rows(storage.folder, [40, 1, 25], 40 * KiB, group=20)
    storage.misbehave(every=7)
    for options in ({"memory": "6MiB"}, {"rank": 1, "world_size": 3}):
        assert batches_of(storage.url + "/{00..02}.parquet", **options) == batches_of(
            storage.folder, **options
        )


@pytest.mark.parametrize(("kind", "write"), [("parquet", write_rows), ("tar", write_shards)])
def test_a_resumed_run_asks_for_little_more_than_is_left(s3, kind, write):
    write(s3.folder, [500, 500], 16 * KiB)
    plan = getattr(hr.sources, kind)(f"{s3.url}/*.{kind}").shuffle(10).batch(10)
    with hr.Loader(plan) as loader:
        batches = iter(loader)
        assert len(list(itertools.islice(batches, 90))) == 90
        state, rest = loader.state_dict(), list(map(plain, batches))
    requests = []
    s3.relay.fault = requests.append
    resumed = hr.Loader(plan)
    resumed.load_state_dict(state)
    assert list(map(plain, resumed)) == rest
    ranges = re.findall(rb"(?i)range: bytes=(\d+)-(\d+)", b"".join(requests))
    asked = sum(int(last) - int(first) + 1 for first, last in ranges)
    assert 0.09 < asked / sum(file.stat().st_size for file in s3.folder.iterdir()) < 0.15


def test_a_server_without_ranges_is_named(tmp_path):
    write_rows(tmp_path, [20], 40 * KiB)
    with server_without_ranges(tmp_path) as url, pytest.raises(OSError, match="does not send ranges"):
        hr.sources.parquet(f"{url}/00.parquet")
