"""What tells the versions of an object apart, and what it costs to ask."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import fsspec
import pytest
from cluster.storage import server_that_answers, server_without_ranges

from headrace.io import objects, paths
from headrace.io.stamps import Stamps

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


def test_google_cloud_storage(monkeypatch):
    pytest.importorskip("gcsfs")
    items = [
        {"name": f"d/{name}", "size": "1", "etag": name, "updated": "2001-09-09T01:46:40.5Z"} for name in "ab"
    ]

    def answer(target):
        parts = urlsplit(target)
        if parts.path != "/storage/v1/b/bucket/o":
            return 404, {}, b""
        query = parse_qs(parts.query)
        page = {"items": items[1:]} if "pageToken" in query else {"items": items[:1], "nextPageToken": "2"}
        return (
            200,
            {},
            json.dumps({"kind": "storage#objects"} | (page if query["prefix"] == ["d/"] else {})).encode(),
        )

    with server_that_answers(answer) as url:
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": url})
        stamps = Stamps()
        assert [stamps.of(f"gs://bucket/d/{name}") for name in "ab"] == [("a", 10**9), ("b", 10**9)]
        assert list(paths.entries("gs://bucket/d")) == [("a", False), ("b", False)]
        assert paths.isdir("gs://bucket/d") and not paths.exists("gs://bucket/none")
