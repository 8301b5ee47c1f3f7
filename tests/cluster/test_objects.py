"""Reading one object, from rclone's S3 and HTTP servers and from Python's, which knows no ranges."""

import gzip
import os
import traceback

import fsspec
import pytest
from cluster.storage import server_that_answers, server_without_ranges
from support import KiB, MiB

import headrace as hr
from headrace.io.remote_file import RemoteFile, temporary_copy

SIZES = 0, 1, 256 * KiB - 1, 256 * KiB, 256 * KiB + 1, 9 * MiB


def write_objects(folder):
    for size in SIZES:
        (folder / f"{size} é.bin").write_bytes(os.urandom(size))
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def whole_report(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize("faulty", [False, True])
def test_objects_arrive_whole(storage, faulty):
    contents = write_objects(storage.folder)
    if faulty:
        storage.misbehave(every=6)
    for name, content in contents.items():
        assert hr.read_bytes(f"{storage.url}/{name}") == content
        with temporary_copy(f"{storage.url}/{name}") as copy:
            assert copy.read() == content


def test_a_server_that_ignores_ranges(tmp_path):
    contents = write_objects(tmp_path)
    with server_without_ranges(tmp_path) as url:
        for name, content in contents.items():
            assert hr.read_bytes(f"{url}/{name}") == content


def test_an_object_that_is_stored_with_a_content_encoding_arrives_whole():
    packed = gzip.compress(content := b"text " * 1000)
    headers = {"Content-Encoding": "gzip", "Content-Range": f"bytes 0-{len(packed) - 1}/{len(packed)}"}
    with server_that_answers(lambda target: (206, headers, packed)) as url:
        assert hr.read_bytes(f"{url}/a.txt") == content


def test_a_redirection_keeps_its_signature_as_it_is_spelled():
    signed = "/b?name=UTF-8%27%27a%2Fb&sig=c%7E"
    answers = {"/a": (302, {"Location": signed}, b""), signed: (200, {}, b"b")}
    with server_that_answers(lambda target: answers.get(target, (403, {}, b""))) as url:
        assert hr.read_bytes(f"{url}/a") == b"b"


def test_a_part_of_a_large_object_costs_a_part(storage):
    (storage.folder / "large").write_bytes(content := os.urandom(20 * MiB))
    with RemoteFile(f"{storage.url}/large") as file:
        file.seek(-10, os.SEEK_END)
        assert (file.read(99), file.read(1)) == (content[-10:], b"")
        file.seek(7 * MiB)
        assert b"".join(file.read(1000) for _ in range(100)) == content[7 * MiB :][:100_000]
    assert len(storage.relay.requests) <= 4


def test_a_missing_object_is_named_at_once(storage):
    with pytest.raises(FileNotFoundError, match=f"{storage.url}/none.jpg"):
        hr.read_bytes(f"{storage.url}/none.jpg")
    assert len(storage.relay.requests) == 1


@pytest.mark.parametrize("fault", ["503", "drop", "cut"])
def test_retries_end(storage, monkeypatch, fault):
    (storage.folder / "a").write_bytes(bytes(5000))
    monkeypatch.setenv("HEADRACE_RETRIES", "2")
    storage.relay.fault = lambda request: fault
    with pytest.raises(ConnectionError, match=f"{storage.url}/a: 3 attempts failed"):
        hr.read_bytes(f"{storage.url}/a")
    assert 3 <= len(storage.relay.requests) <= 6  # aiohttp repeats a request that was dropped


def test_a_wrong_key_is_explained_and_not_shown(s3):
    (s3.folder / "a").write_bytes(b"a")
    fsspec.config.conf["s3"]["secret"] = "hunter" + "2"
    with pytest.raises(PermissionError, match=r"may not read s3://bucket/a .*fsspec\.config") as caught:
        hr.read_bytes("s3://bucket/a")
    assert "hunter2" not in whole_report(caught.value)


def test_a_key_in_an_s3_url_is_not_shown(s3):
    url = "s3://me:" + "hunter" + "2@bucket/a"
    with pytest.raises(OSError, match=r"s3://\*\*\*@bucket/a") as caught:
        hr.read_bytes(url)
    assert "hunter2" not in whole_report(caught.value)


@pytest.mark.parametrize("fault", [None, "503"])
def test_no_error_shows_a_password_or_a_signature(http, monkeypatch, caplog, fault):
    monkeypatch.setenv("HEADRACE_RETRIES", "3")
    http.relay.fault = lambda request: fault
    secret = "hunter" + "2"
    url = http.url.replace("//", f"//me:{secret}@") + f"/a.jpg?X-Amz-Signature={secret}&id={secret}"
    for plan in (hr.Pipeline([url]), hr.Stream(lambda: [url])):
        with pytest.raises(OSError, match=r"/a\.jpg") as caught:
            list(hr.Loader(plan.map(hr.read_bytes)))
        assert secret not in whole_report(caught.value) + caplog.text
