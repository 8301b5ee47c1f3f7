"""Chained URLs."""

import os
import shutil
import zipfile

import pytest
from cluster.sets import write_sets
from cluster.storage import server_without_ranges
from support import MiB, write_shards

import headrace as hr
from headrace.sources import image_folder, image_list, voc


def pack(file, members):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_members_arrive_whole_through_faults(storage):
    members = {"empty": b"", "a b/é": b"abc", "large": os.urandom(MiB)}
    pack(storage.folder / "a.zip", members)
    storage.misbehave(every=4)
    for name, content in members.items():
        assert hr.read_bytes(f"zip://{name}::{storage.url}/a.zip") == content
    for name, archive, missing in (("none", "a.zip", "zip://none::"), ("large", "none.zip", "none.zip")):
        with pytest.raises(FileNotFoundError, match=missing):
            hr.read_bytes(f"zip://{name}::{storage.url}/{archive}")


@pytest.mark.parametrize(("kind", "name"), [("zip", "set.zip"), ("gztar", "set.tar.gz")])
def test_sets_in_an_archive_equal_those_in_a_folder(storage, tmp_path, kind, name):
    write_sets(folder := tmp_path / "set")
    write_shards(folder / "shards", [2, 3])
    shutil.make_archive(storage.folder / "set", kind, tmp_path, "set")
    inside = f"{kind[-3:]}://set/{{}}::{storage.url}/{name}".format
    for source, path in ((image_folder, "tree"), (image_list, "lists/numbers.txt"), (voc, "voc")):
        remote, local = source(inside(path)), source(folder / path)
        assert [repr(one | {"path": ""}) for one in remote] == [repr(one | {"path": ""}) for one in local]
        assert hr.read_bytes(remote[0]["path"]) == hr.read_bytes(local[0]["path"])
    assert len(list(hr.Loader(hr.sources.tar(inside("shards/*.tar"))))) == 5


def test_a_replaced_archive_is_opened_again(tmp_path):
    with server_without_ranges(tmp_path) as url:
        for content, date in ((b"old", 1000), (b"new", 2000)):
            pack(tmp_path / "a.zip", {"a": content})
            os.utime(tmp_path / "a.zip", (0, date))
            for top in (url, tmp_path, f"file://{tmp_path}"):
                assert hr.read_bytes(f"zip://a::{top}/a.zip") == content
        (tmp_path / "b.zip").write_bytes(b"no archive")
        with pytest.raises(ValueError, match=r"cannot unpack zip://a::.*b\.zip\?\*\*\*: BadZipFile"):
            hr.read_bytes(f"zip://a::{url}/b.zip?key=1")


def test_an_outage_is_not_taken_for_a_damaged_archive(http, monkeypatch):
    monkeypatch.setenv("HEADRACE_RETRIES", "0")
    pack(http.folder / "a.zip", {"a": (content := os.urandom(MiB))})
    http.relay.fault = lambda request: "503" if b"bytes=" in request and b"=0-" not in request else None
    with pytest.raises(ConnectionError, match=r"a\.zip: 1 attempts"):
        hr.read_bytes(f"zip://a::{http.url}/a.zip")
    http.relay.fault = lambda request: None
    assert hr.read_bytes(f"zip://a::{http.url}/a.zip") == content


def test_a_cache_of_fsspec(storage):
    (storage.folder / "a").write_bytes(content := os.urandom(MiB))
    assert hr.read_bytes(f"simplecache::{storage.url}/a") == content
