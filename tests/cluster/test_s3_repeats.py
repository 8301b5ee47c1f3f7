"""After a bucket's first object, the requests are ours. They must be what botocore would have sent."""

import base64
import contextlib
import datetime
import json
import os
import time
import traceback
import zlib

import fsspec
import pytest
from aiobotocore.session import AioSession
from cluster.storage import ranged, server_that_reads

import headrace as hr
from benchmarks.object_store import SECRET, s3_options
from headrace.io.stores import s3_repeats

NAMES = "plain", "a b+c&d=é%20#", "x/~y/(z)*'!", "q?r"
THEN = datetime.datetime(2031, 2, 3, 4, 5, 6)


@pytest.fixture
def serve(monkeypatch):
    """Starts a server for the bucket, and gives the list of its requests."""
    with contextlib.ExitStack() as stack:

        def serve(answer=lambda request: ranged(request, b"abc"), options=lambda server: {}):
            asked = []
            server = stack.enter_context(server_that_reads(lambda one: asked.append(one) or answer(one)))
            usual = s3_options(int(server.rpartition(":")[2]))
            monkeypatch.setitem(fsspec.config.conf, "s3", usual | options(server))
            return asked

        yield serve


def is_botocores(request):
    return "amz-sdk-invocation-id" in request.headers


def test_a_real_server_takes_each_at_once(s3):
    for name in NAMES:
        (s3.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (s3.folder / name).write_text(name)
    assert [hr.read_bytes(f"{s3.url}/{name}").decode() for name in NAMES] == list(NAMES)
    assert len(s3.relay.requests) == len(NAMES)


OPTIONS = {
    "keys": lambda server: {},
    "public": lambda server: {"anon": True},
    "token, region and payer": lambda server: {
        "token": "a token",
        "requester_pays": True,
        "client_kwargs": {"region_name": "eu-north-1"},
    },
    "own encryption key, under a path": lambda server: {
        "s3_additional_kwargs": {"SSECustomerAlgorithm": "AES256", "SSECustomerKey": "k" * 32},
        "endpoint_url": f"{server}/storage",
    },
    "a host for each bucket, by proxy": lambda server: {
        "endpoint_url": "http://storage.invalid",
        "config_kwargs": {"proxies": {"http": server}, "s3": {"addressing_style": "virtual"}},
    },
}


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_repeat_is_botocores_request(serve, monkeypatch, kind):
    def content(request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        return request.path, {name: value for name, value in headers.items() if "amz-sdk" not in name}

    gmtime = time.gmtime
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: THEN)
    monkeypatch.setattr(s3_repeats.time, "gmtime", lambda *at: gmtime(*at) if at else THEN.timetuple())
    asked = serve(options=OPTIONS[kind])
    for path in (f"bucket/{NAMES[1]}", "other/a", "bucket/b", f"bucket/{NAMES[1]}"):
        assert hr.read_bytes(f"s3://{path}") == b"abc"
    assert list(map(is_botocores, asked)) == [True, True, False, False]
    assert content(asked[3]) == content(asked[0]) and asked[2].path.endswith("/b")


@pytest.mark.parametrize(
    ("options", "name"),
    [({"session": AioSession()}, "b"), ({"version_aware": True}, "b?versionId=1")],
    ids=["own session", "version"],
)
def test_what_may_differ_by_object_is_left_to_botocore(serve, options, name):
    asked = serve(options=lambda server: options)
    for each in (name, "a", name):
        hr.read_bytes(f"s3://bucket/{each}")
    assert asked[2].path == f"/bucket/{name}" and asked[1].path == "/bucket/a"
    assert all(map(is_botocores, asked))


def test_keys_that_expire_are_renewed(serve, monkeypatch, tmp_path):
    def issue(key):
        soon = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=5)
        keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": soon.isoformat()}
        (tmp_path / "keys").write_text(json.dumps(keys))

    (tmp_path / "config").write_text(f"[profile own]\ncredential_process = cat {tmp_path / 'keys'}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    asked = serve(options=lambda server: {"key": None, "secret": None, "profile": "own"})
    for key in ("first", "second"):
        issue(key)
        hr.read_bytes("s3://bucket/a")
        assert f"Credential={key}/" in asked[-1].headers["Authorization"]
    assert not is_botocores(asked[-1])


@pytest.mark.parametrize(
    ("reply", "error", "text", "count"),
    [
        ((404, {}, b""), FileNotFoundError, "s3://bucket/b", 1),
        ((403, {}, b""), PermissionError, "may not read s3://bucket/b", 2),
        ((429, {"Retry-After": "86400"}, b""), ConnectionError, "a pause of 86,400 s", 1),
        ((503, {}, b""), ConnectionError, "2 attempts failed", 2),
        ((200, {"Content-Length": 9}, b"cut"), ConnectionError, "2 attempts failed", 2),
        ((200, {"x-amz-checksum-crc32": "AAAAAA=="}, b"abc"), ConnectionError, "checksum", 2),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_repeat_fails_as_the_first_request_would(serve, monkeypatch, reply, error, text, count):
    monkeypatch.setenv("HEADRACE_RETRIES", "1")
    whole = 200, {"x-amz-checksum-crc32": base64.b64encode(zlib.crc32(b"abc").to_bytes(4, "big")).decode()}
    asked = serve(
        lambda request: reply if request.path.endswith("b") else (*whole, b"abc"),
        lambda server: {"config_kwargs": {}},
    )
    assert hr.read_bytes("s3://bucket/a") == hr.read_bytes("s3://bucket/a") == b"abc"
    with pytest.raises(error, match=text) as caught:
        hr.read_bytes("s3://bucket/b")
    assert len(asked) == 2 + count and not is_botocores(asked[2])
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_bucket_is_followed_to_its_region(serve):
    def answer(request):
        if f"/{region}/" in request.headers["Authorization"]:
            return ranged(request, b"abc")
        return 301, {"x-amz-bucket-region": region}, b""

    asked = serve(answer)
    for region in ("eu-north-1", "ap-south-1"):  # noqa: B007
        assert hr.read_bytes("s3://bucket/a") == hr.read_bytes("s3://bucket/b") == b"abc"
        assert [request.path for request in asked[-2:]] == ["/bucket/a", "/bucket/b"]
        assert not is_botocores(asked[-1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_connections_of_its_own(serve):
    asked = serve()
    hr.read_bytes("s3://bucket/a")
    if not (child := os.fork()):
        try:
            os._exit(hr.read_bytes("s3://bucket/b") + hr.read_bytes("s3://bucket/c") != b"abcabc")
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert list(map(is_botocores, asked)) == [True, True, False]
