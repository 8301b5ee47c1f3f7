"""Where configured headers, cookies and passwords go."""

import contextlib
import io
import json
import os
import ssl
import subprocess
import zipfile
from types import SimpleNamespace

import aiohttp
import fsspec
import pytest
from cluster.sets import write, write_sets
from cluster.storage import server_that_reads
from support import run_script, write_shards
from typer.testing import CliRunner

import headrace as hr
from headrace import vision
from headrace.cli import app
from headrace.io import credentials, origins
from headrace.sources import audio_manifest, box_list, coco, image_list, kaldi, voc, wider, yolo

SECRET = "hunter" + "2"
TOKEN = {"headers": {"X-Api-Key": SECRET, "User-Agent": "mine"}}


@pytest.fixture(autouse=True)
def conf(monkeypatch):
    monkeypatch.setattr(origins, "named", set())
    monkeypatch.setattr(origins, "_listed", set())
    fsspec.config.conf["https"] = TOKEN
    yield fsspec.config.conf
    for key in [key for key in fsspec.config.conf if key.startswith(("http", "ftp"))]:
        del fsspec.config.conf[key]


@contextlib.contextmanager
def site(folder, is_private, tls=None):
    found = SimpleNamespace(is_private=is_private, requests=[], secrets=0, moved={})

    def answer(request):
        found.requests.append(request.headers)
        text = f"{request.path} {request.headers}"
        found.secrets += (has_secret := SECRET in text or "Authorization" in text)
        path = request.path.partition("?")[0]
        if found.is_private and not has_secret:
            return 401, {}, b""
        if path in found.moved:
            return 307, {"Location": found.moved[path]}, b""
        file = folder / path[1:]
        return (200, {}, file.read_bytes()) if file.is_file() else (404, {}, b"")

    with server_that_reads(answer, tls) as found.url:
        yield found


@pytest.fixture
def sites(tmp_path):
    """The user's own server and a stranger's, with the same files, and a list of an image on each."""
    write_sets(tmp_path)
    with site(tmp_path, True) as own, site(tmp_path, False) as other:
        write(tmp_path / "a.list", f"images/plain.jpg 0\n{other.url}/images/plain.jpg 1\n" * 3)
        yield own, other


def labels(source, **options):
    with hr.Loader(source.map(vision.Load()), **options) as loader:
        return [sample["label"] for sample in loader]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"headers": {"Authorization": f"Bearer {SECRET}"}},
        lambda: {"params": {"key": SECRET}},
        lambda: {"cookies": {"session": SECRET}},
        lambda: {"client_kwargs": TOKEN},
        lambda: {"client_kwargs": {"cookies": {"session": SECRET}}},
        lambda: {"client_kwargs": {"auth": aiohttp.BasicAuth("me", SECRET)}},
    ],
    ids=range(6),
)
def test_no_kind_of_credential_follows_a_line_or_a_redirection(sites, conf, options):
    own, other = sites
    conf["https"], own.moved["/images/plain.jpg"] = options(), f"{other.url}/images/plain.jpg"
    assert labels(image_list(f"{own.url}/a.list")) == [0, 1] * 3
    assert len(other.requests) >= 6 and not other.secrets


@pytest.mark.parametrize("executor", ["inline", "threads", "processes"])
def test_the_refusal_says_how_to_name_another_host(sites, conf, executor):
    own, other = sites
    other.is_private, source = True, image_list(f"{own.url}/a.list")
    with pytest.raises(PermissionError) as caught:
        labels(source, executor=executor, workers=1)
    assert f'fsspec.config.conf["{other.url}"] = fsspec.config.conf["https"]' in str(caught.value)
    assert (other.secrets, other.requests[0]["User-Agent"]) == (0, "mine")
    conf[other.url] = conf["https"]
    assert labels(source, executor=executor, workers=1) == [0, 1] * 3


def test_an_origin_with_options_of_its_own_gets_only_those(sites, conf):
    _, other = sites
    conf[f"{other.url}/"] = {"headers": {"X-Other": "yes"}}
    image_list(f"{other.url}/a.list")
    assert (other.secrets, other.requests[0]["X-Other"]) == (0, "yes")


def test_no_source_sends_them_where_its_files_point(sites, tmp_path):
    own, other = sites
    image, clip = f"{other.url}/images/plain.jpg", f"{other.url}/speech/clips/plain.wav"
    annotations = {"images": [{"id": 1, "file_name": image}], "annotations": [], "categories": []}
    for source, name, text in (
        (image_list, "b.list", f"{image} 1"),
        (box_list, "b.list", f"{image},0,1,2,9,12"),
        (wider, "b.list", f"{image}\n1\n1 2 8 9"),
        (coco, "b.json", json.dumps(annotations)),
        (voc, "b.list", f"{other.url}/voc/JPEGImages/plain.jpg {other.url}/voc/Annotations/plain.xml"),
        (yolo, "b.yaml", f"names: [a, b, c]\ntrain: {other.url}/yolo/train.txt"),
        (audio_manifest, "b.csv", f"{clip},one"),
        (kaldi, "k/wav.scp", f"a {clip}"),
    ):
        write(tmp_path / name, text)
        for top in (own.url, tmp_path):
            origins._listed.clear()
            other.requests.clear()
            assert hr.read_bytes(source(f"{top}/{name}")[0]["path"])
            assert other.requests and not other.secrets


def test_what_a_program_names_gets_them(sites, tmp_path):
    own, _ = sites
    write_shards(tmp_path, [3])
    write(tmp_path / "b.list", "images/plain.jpg 4")
    for read, expected in (
        (lambda: hr.read_bytes(f"{own.url}/b.list"), b"images/plain.jpg 4"),
        (lambda: vision.Load()(f"{own.url}/images/plain.jpg")["image"].ndim, 3),
        (lambda: labels(image_list(tmp_path / "b.list", root=own.url)), [4]),
        (lambda: len(list(hr.Loader(hr.sources.tar(f"{own.url}/00.tar")))), 3),
    ):
        origins.named.clear()
        assert read() == expected


def test_a_program_that_reads_from_several_hosts_names_none(sites):
    own, other = sites
    plan = hr.Pipeline([f"{one.url}/a.list" for one in (other, own)]).map(hr.read_bytes)
    with pytest.raises(PermissionError, match=f"not sent to {own.url}"):
        list(hr.Loader(plan))
    assert other.requests and not other.secrets


def test_the_commands(sites, tmp_path):
    own, other = sites
    result = CliRunner().invoke(app, ["check", f"{own.url}/a.list", "--report", str(tmp_path / "a.html")])
    assert (result.exit_code, bool(other.requests), other.secrets) == (0, True, 0), result.output


def test_a_password_follows_a_redirection_only_within_its_origin(sites, conf):
    own, other = sites
    del conf["https"]
    own.moved |= {"/near": f"{own.url}/a.list", "/images/plain.jpg": f"{other.url}/images/plain.jpg"}
    assert labels(image_list(own.url.replace("//", "//me:p%40ss@") + "/near")) == [0, 1] * 3
    assert len(other.requests) >= 6 and not other.secrets


def test_chained_urls(sites, tmp_path):
    own, other = sites
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.write(tmp_path / "images/plain.jpg", "a.jpg")
        archive.writestr("a.list", f"a.jpg 0\nzip://a.jpg::{other.url}/a.zip 1\n")
    (tmp_path / "a.zip").write_bytes(packed.getvalue())
    assert labels(image_list(f"zip://a.list::{own.url}/a.zip")) == [0, 1]
    with pytest.raises(PermissionError, match=r"Use \.cache"):
        hr.read_bytes(f"simplecache::{other.url}/a.zip")
    with pytest.raises(OSError, match="a chain may start with"):
        hr.read_bytes(f"reference://a::{other.url}/a.zip")
    assert other.requests and not other.secrets


def test_a_password_for_ftp_does_not_go_to_a_host_in_a_list(sites, conf, tmp_path):
    _, other = sites
    conf["ftp"] = {"username": "me", "password": SECRET, "timeout": 1}
    write(tmp_path / "b.list", other.url.replace("http", "ftp") + "/a.jpg 1")
    with pytest.raises(PermissionError, match=r'configured for "ftp" were not sent to ftp://127'):
        labels(image_list(tmp_path / "b.list"))


def test_what_is_configured_for_https_does_not_cross_a_network_unencrypted(conf):
    """No request is made."""
    origins.name(["http://data.invalid/a.list", "https://Data.invalid:443/a.list"])
    assert credentials.http_options("https://data.invalid")["headers"] == TOKEN["headers"]
    assert credentials.http_options("http://data.invalid")["headers"] == {"User-Agent": "mine"}
    assert "is plain HTTP" in credentials.advice_for("http://data.invalid")
    conf["http"] = TOKEN
    assert credentials.http_options("http://data.invalid")["headers"] == TOKEN["headers"]


def test_tls_and_a_worker_process_that_starts_afresh(sites, tmp_path):
    _, other = sites
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    (tmp_path / "large").write_bytes(bytes(300_000))
    write(tmp_path / "b.list", "large 0\nmoved 1\n")
    with site(tmp_path, True, tls) as own:
        with pytest.raises(OSError, match=r"cannot read https://.*b\.list: .*certificate verify failed"):
            image_list(f"{own.url}/b.list")
        own.moved["/moved"] = f"{other.url}/large"
        script = f"""
        def size_of(record):
            return len(hr.read_bytes(record["path"]))

        if __name__ == "__main__":
            import fsspec
            fsspec.config.conf["https"] = {TOKEN}
            plan = hr.sources.image_list("{own.url}/b.list").map(size_of)
            answer(sizes=list(hr.Loader(plan, executor="processes", workers=1)))
        """
        found = run_script(tmp_path, script, env=os.environ | {"SSL_CERT_FILE": str(certificate)})
    assert (found["sizes"], other.secrets) == ([300_000] * 2, 0)
