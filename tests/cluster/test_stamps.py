"""What tells the versions of an object apart, and what it costs to ask."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster.storage import server_that_answers, server_without_ranges

from headrace.files import objects
from headrace.files.stamps import Stamps

DATE = "Sun, 09 Sep 2001 01:46:40 GMT"


def test_a_listing_serves_many_objects_and_agrees_with_each(s3):
    (s3.folder / "a b").mkdir()
    for number in range(1100):
        (file := s3.folder / f"a b/{number}é").write_bytes(bytes(number))
        os.utime(file, (0, 1e9 + number + 0.5))
    stamps, urls = Stamps(), [f"{s3.url}/a b/{number}é" for number in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(stamps.of, urls * 2))
    assert found == [(f"{number}@{10**9 + number}", 10**9 + number) for number in range(1100)] * 2
    assert len(s3.relay.requests) <= 6
    assert objects.wait_for(objects.stamp_of(urls[7])) == found[7]
    with pytest.raises(FileNotFoundError):
        stamps.of(f"{s3.url}/a b/none")


def test_a_stamp_lasts_for_a_run(tmp_path):
    (file := tmp_path / "a").write_bytes(b"old")
    os.utime(file, (0, 1000))
    with server_without_ranges(tmp_path) as url:
        assert (stamps := Stamps()).of(f"{url}/a") == ("3@1000", 1000)
        os.utime(file, (0, 2000))
        assert (stamps.of(f"{url}/a"), Stamps().of(f"{url}/a")) == (("3@1000", 1000), ("3@2000", 2000))


@pytest.mark.parametrize(
    ("status", "headers", "stamp"),
    [
        (200, {"ETag": 'W/"x"'}, ("x", None)),
        (206, {"Last-Modified": DATE, "Content-Range": "bytes 0-0/9"}, ("9@1000000000", 10**9)),
        (200, {"Last-Modified": "never"}, None),
    ],
)
def test_a_server_that_knows_only_get(status, headers, stamp):
    with server_that_answers(lambda target: (status, headers, b"a")) as url:
        assert Stamps().of(f"{url}/a") == stamp
