"""Caches and indexes that earlier releases wrote."""

import tarfile
from pathlib import Path

import numpy as np

import headrace as hr
from headrace.vision import Load, RandomCrop, Resize
from headrace.vision.decode import entropy


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(name)) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())


def sample_of(record, load, folder):
    """With whether it was made anew."""
    with hr.Loader(hr.Pipeline([record]).map(load).cache(folder / "cache")) as loader:
        return next(iter(loader)), "cache/write" in loader.stats().stage_seconds


def test_a_cache_of_version_1_is_used_where_it_lies(tmp_path):
    unpack("version_1.tar.gz", tmp_path)
    stored = {file: file.read_bytes() for file in tmp_path.glob("cache/v1-*/*")}
    record = {"bytes": (tmp_path / "a.jpg").read_bytes(), "label": 3}
    for _ in range(2):
        sample, is_new = sample_of(record, Load(Resize(8)), tmp_path)
        assert np.array_equal(sample["image"], Load(Resize(8))(record)["image"]) and not is_new
    assert {file: file.read_bytes() for file in stored} == stored


def test_only_what_decodes_otherwise_or_holds_a_secret_is_made_anew(tmp_path):
    unpack("version_1_outdated.tar.gz", tmp_path)
    plain, clear = ({"bytes": (tmp_path / f"{name}.png").read_bytes()} for name in ("plain", "clear"))
    private = plain | {"path": "https://anna:hunter2hunter2@example.invalid/a.png"}
    assert any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("cache/*/*.data"))
    for expected in ([False, True, True], [False] * 3):
        samples, are_new = zip(
            *(sample_of(r, Load(), tmp_path) for r in (plain, clear, private)), strict=True
        )
        assert list(are_new) == expected
        assert (samples[1]["image"][:, ::2] == 255).all() and samples[2]["path"] == private["path"]
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("cache/*/*.data"))


def test_an_index_of_version_1_is_used(tmp_path, monkeypatch):
    unpack("version_1.tar.gz", tmp_path)
    files, data = sorted(tmp_path.rglob("*")), (tmp_path / "a.jpg").read_bytes()
    cropped = hr.Pipeline([{"bytes": data}]).map(Load(RandomCrop(8)))
    expected, given, decode = cropped[0]["image"], [], entropy.decode
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        entropy, "decode", lambda *arguments: given.append(arguments[1]) or decode(*arguments)
    )
    assert np.array_equal(cropped[0]["image"], expected)
    assert given == [entropy.build(data)]
    assert sorted(tmp_path.rglob("*")) == files  # nothing had to be written again
