"""Servers that ask for a pause, send a little at a time, replace an object, or send a page to log in."""

import asyncio
import itertools
import os
import random
import re

import fsspec
import pytest
from cluster.storage import ranged, server_that_answers, server_that_reads
from support import KiB, MiB

import headrace as hr
from benchmarks.object_store import s3_options
from headrace.io import objects
from headrace.io.chunks import chunks_of_each
from headrace.io.remote_file import temporary_copy
from headrace.io.stamps import Stamps

CONTENT = os.urandom(MiB)
NOW = {"Date": "Sun, 09 Sep 2001 01:46:40 GMT"}


def copied(url):
    with temporary_copy(url) as copy:
        return copy.read()


def streamed(url):
    return b"".join(chunk for chunks in chunks_of_each([url]) for chunk in chunks)


@pytest.fixture(params=["http", "s3", "gs"])
def url_at(request, monkeypatch):
    """The URL of an object at a server, for each client."""
    if request.param == "gs":
        pytest.importorskip("gcsfs")

    def url_at(server):
        monkeypatch.setitem(fsspec.config.conf, "s3", s3_options(int(server.rpartition(":")[2])))
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": server})
        return f"{server}/a" if request.param == "http" else f"{request.param}://bucket/a"

    return url_at


@pytest.fixture
def pauses(monkeypatch):
    taken, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: taken.append(seconds) or sleep(0))
    return taken


def test_retry_after_is_honoured(url_at, pauses):
    waits = ["7", "Sun, 09 Sep 2001 01:47:00 GMT", "soon", "-4"]
    replies = [
        (status, NOW | {"Retry-After": wait}, b"") for status, wait in zip([429, 503] * 2, waits, strict=True)
    ]
    replies, before = iter([*replies, (200, {}, b"abc")]), random.getstate()
    with server_that_answers(lambda target: next(replies)) as server:
        assert hr.read_bytes(url_at(server)) == b"abc"
    assert [pause for pause in pauses if pause > 2] == [7, 20] and random.getstate() == before


@pytest.mark.parametrize(
    ("reply", "error", "text", "count"),
    [
        ((429, {"Retry-After": "86400"}, b""), ConnectionError, "a pause of 86,400 s", 1),
        ((401, {}, b'{"error": {"message": "Invalid Credentials"}}'), PermissionError, "may not read", 1),
        ((403, {}, b""), PermissionError, "may not read", 1),
        ((404, {}, b""), FileNotFoundError, "/a", 1),
        ((400, {}, b""), OSError, "cannot read", 1),
        ((503, {}, b""), ConnectionError, "3 attempts failed", 3),
        ((200, {"Content-Length": 9}, b"cut"), ConnectionError, "3 attempts failed", 3),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_requests_are_repeated_by_us_alone(url_at, monkeypatch, pauses, reply, error, text, count):
    monkeypatch.setenv("HEADRACE_RETRIES", "2")
    asked = []
    with server_that_answers(lambda target: asked.append(target) or reply) as server:
        url = url_at(server)
        fsspec.config.conf["s3"]["config_kwargs"]["retries"] = {"max_attempts": 5}
        with pytest.raises(error, match=text):
            hr.read_bytes(url)
    assert len(asked) == count


@pytest.mark.parametrize("read", [hr.read_bytes, copied, streamed])
@pytest.mark.parametrize("size", [0, 150 * KiB, MiB])
def test_a_short_range_is_continued(url_at, read, size):
    def answer(request):
        if not size and "Range" not in request.headers:
            return 200, {}, b""
        return ranged(request, CONTENT[:size], 100_000)

    with server_that_reads(answer) as server:
        assert read(url_at(server)) == CONTENT[:size]


@pytest.mark.parametrize("read", [hr.read_bytes, copied, streamed])
@pytest.mark.parametrize("habit", ["no total", "whole blocks", "hangs up", "dates each reply"])
def test_odd_ranges(read, habit):
    seconds = itertools.count(10)

    def answer(request):
        if habit == "whole blocks" and (asked := request.headers["Range"]):
            first = int(re.findall(r"\d+", asked)[0]) // 100_000 * 100_000
            request.headers.replace_header("Range", f"bytes={first}-{first + 99_999}")
        status, headers, body = ranged(request, CONTENT, 300_000)
        if habit == "no total" and body:
            headers["Content-Range"] = headers["Content-Range"].replace(str(MiB), "*")
        if habit == "dates each reply":
            headers["Date"] = headers["Last-Modified"] = f"Sun, 09 Sep 2001 01:46:{next(seconds)} GMT"
        if habit == "hangs up":
            return status, headers | {"Content-Length": None}, body[:90_000]
        return status, headers, body

    with server_that_reads(answer) as server:
        assert read(f"{server}/a") == CONTENT


@pytest.mark.parametrize("read", [hr.read_bytes, copied, streamed])
@pytest.mark.parametrize("sign", ["ETag", "Last-Modified", "size"])
def test_parts_of_two_versions_are_never_joined(url_at, read, sign):
    served = itertools.count()

    def answer(request):
        new = next(served) >= 2
        headers = {"ETag": f'"{new}"', "Last-Modified": f"Sun, 09 Sep 200{int(new)} 01:46:40 GMT"}
        content = bytes(MiB + (sign == "size")) if new else CONTENT
        return ranged(request, content, 100_000, **{name: headers[name] for name in headers if name == sign})

    with (
        server_that_reads(answer) as server,
        pytest.raises(OSError, match="/a changed while it was being read"),
    ):
        read(url_at(server))


def test_nor_where_the_server_has_neither_ranges_nor_versions():
    contents = iter([CONTENT, bytes(MiB), bytes(MiB)])
    serving = server_that_answers(lambda target: (200, {}, next(contents)))
    with serving as server, pytest.raises(OSError, match="changed while"):
        hr.read_bytes(f"{server}/a")


@pytest.mark.parametrize("read", [hr.read_bytes, copied])
def test_a_reply_of_no_stated_length_that_is_cut_short(read):
    bodies = itertools.chain([b"a.jpg 1"], itertools.repeat(b"a.jpg 12"))
    with server_that_answers(lambda target: (200, {"Content-Length": None}, next(bodies))) as server:
        assert read(f"{server}/a") == b"a.jpg 12"


@pytest.mark.parametrize("read", [hr.read_bytes, hr.sources.image_list, streamed, Stamps().of])
def test_a_page_to_log_in_is_not_taken_for_the_file(read):
    page = 200, {"Content-Type": "text/html; charset=utf-8", "ETag": '"a"'}, b"\n<!DOCTYPE html>\n<p>Sign in"
    with (
        server_that_answers(
            lambda target: page if "login" in target else (302, {"Location": "/login"}, b"")
        ) as server,
        pytest.raises(PermissionError, match=r"a\.txt \(the server sent a web page"),
    ):
        read(f"{server}/a.txt")


@pytest.mark.parametrize(
    ("name", "body"), [("a.html", b"<html>"), ("a.xml", b"<annotation><header>"), ("a.txt", b"a.jpg <html>")]
)
def test_a_file_that_is_only_called_a_page_is_read(name, body):
    with server_that_answers(lambda target: (200, {"Content-Type": "text/html"}, body)) as server:
        assert hr.read_bytes(f"{server}/{name}") == body


def test_a_reply_without_the_content_is_no_empty_file():
    with server_that_answers(lambda target: (302, {}, b"")) as server, pytest.raises(OSError, match="302"):
        hr.read_bytes(f"{server}/a")


def test_an_fsspec_that_would_hang_is_refused(monkeypatch):
    monkeypatch.setattr(fsspec, "__version__", "2025.3.0")
    objects._require_fsspec.cache_clear()
    with pytest.raises(ImportError, match=r"fsspec 2025\.3\.0 hangs .* 'fsspec>=2025\.3\.2'"):
        hr.read_bytes("memory://a")
