"""Every source gives from storage what it gives from a folder, in few round trips, or raises."""

import collections
import shutil
import subprocess
import sys
import tempfile
from urllib.parse import quote

import fsspec
import numpy as np
import psutil
import pytest
import soundfile
from cluster.sets import NAMES, XML, contents, image, lines, sound, write, write_sets
from support import photo, save

import headrace as hr
from headrace import audio, vision
from headrace.io import fetched as fetched
from headrace.io.failures import Unreachable
from headrace.sources import audio_manifest, box_list, coco, image_folder, image_list, kaldi, voc, wider, yolo
from headrace.vision.decode.formats import read_header

WITHOUT_LISTING = [
    lambda top: image_list(f"{top}/lists/numbers.txt"),
    lambda top: image_list(f"{top}/lists/names.csv", f"{top}/images/", classes=f"{top}/lists/classes.txt"),
    lambda top: box_list(f"{top}/lists/boxes.txt"),
    lambda top: voc(f"{top}/voc", "train"),
    lambda top: voc(f"{top}/voc/ImageSets/Main/val.txt"),
    lambda top: voc(f"{top}/voc/pairs.txt"),
    lambda top: yolo(f"{top}/yolo/data.yaml"),
    lambda top: wider(f"{top}/split/wider_val.txt"),
    lambda top: coco(f"{top}/annotations/train.json"),
    lambda top: audio_manifest(f"{top}/speech/train.csv"),
    lambda top: audio_manifest(f"{top}/speech/parts.csv", times="samples"),
    lambda top: kaldi(f"{top}/speech/kaldi"),
]
TOGETHER = 4
WITH_LISTING = [
    lambda top: image_folder(f"{top}/tree"),
    lambda top: image_folder("tree", root=top),
    lambda top: voc(f"{top}/voc/"),
    lambda top: yolo(f"{top}/yolo", "val"),
    lambda top: audio_manifest(f"{top}/speech/clips"),
]


def assert_same(remote, local, url):
    assert contents(remote) == contents(local)
    for far, near in zip(remote, local, strict=True):
        assert far["path"].startswith(url)
        assert ".." not in far["path"]
        assert hr.read_bytes(far["path"]) == hr.read_bytes(near["path"])


def test_records_equal_those_of_the_folder(storage):
    write_sets(storage.folder)
    can_list = storage.url.startswith("s3")
    for source in WITHOUT_LISTING + WITH_LISTING * can_list:
        assert_same(source(storage.url), source(storage.folder), storage.url)
    for source in [] if can_list else WITH_LISTING:
        with pytest.raises(NotADirectoryError, match="HTTP has no folders to list"):
            source(storage.url)
    assert audio.Vocabulary(f"{storage.url}/speech/tokens.txt").tokens == ("a", "b")
    remote, local = (vision.show(WITHOUT_LISTING[2](top)) for top in (storage.url, storage.folder))
    assert remote.tobytes() == local.tobytes()


def test_faults_that_pass_change_nothing(storage):
    write_sets(storage.folder)
    storage.misbehave(every=9)
    for source in (WITHOUT_LISTING[3], WITHOUT_LISTING[6], WITHOUT_LISTING[-1]):
        assert contents(source(storage.url)) == contents(source(storage.folder))


def test_another_protocol(tmp_path):
    write_sets(tmp_path / "set")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    for source in WITHOUT_LISTING + WITH_LISTING:
        assert_same(source(f"file://{tmp_path}/set"), source(tmp_path / "set"), "file://")
    assert_same(voc(f"zip://voc::file://{archive}"), voc(tmp_path / "set/voc"), "zip://voc/JPEG")


def test_a_local_list_of_remote_files(storage, tmp_path):
    write_sets(top := storage.folder)
    for source, file, root in (
        (image_list, "lists/names.csv", "images"),
        (box_list, "lists/boxes.txt", ""),
        (coco, "annotations/train.json", "images"),
        (audio_manifest, "speech/train.csv", "speech/clips"),
        (yolo, "yolo/train.txt", "yolo"),
        (voc, "voc/pairs.txt", "voc"),
        (voc, "voc", "voc/JPEGImages"),
    ):
        remote = source(top / file, root=f"{storage.url}/{root}")
        assert_same(remote, source(top / file, root=top / root), storage.url)
    names = list(map(quote, NAMES)) if storage.url.startswith("http") else NAMES
    write(tmp_path / "urls.txt", lines(storage.url + "/images/{}.jpg\t{i}\t1,2,9,12", names))
    assert_same(box_list(tmp_path / "urls.txt"), box_list(top / "lists/boxes.txt"), storage.url)


def test_many_requests_are_in_flight_and_no_file_is_fetched_twice(s3):
    count, top = 24, s3.folder
    image(top / "a.jpg")
    sound(top / "a.wav")
    for i in range(count):
        write(top / f"voc/Annotations/{i}.xml", XML.format("cat"))
        write(top / f"yolo/labels/{i}.txt", "0 0.5 0.5 0.2 0.4")
        for file in (
            f"voc/JPEGImages/{i}.jpg",
            f"yolo/images/{i}.jpg",
            f"tree/{i}/x/a.jpg",
            f"clips/{i}.wav",
        ):
            (top / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(top / f"a{file[-4:]}", top / file)
    write(top / "voc/ImageSets/Main/train.txt", lines("{}", range(count)))
    for source, stages in (
        (lambda: voc(f"{s3.url}/voc", "train"), (b".xml", b".jpg")),
        (lambda: yolo(f"{s3.url}/yolo"), (b".txt", b".jpg")),
        (lambda: image_folder(f"{s3.url}/tree"), (b"%2Fx%2F",)),
        (lambda: audio_manifest(f"{s3.url}/clips"), (b".wav",)),
    ):
        together = watch_overlap(s3.relay, stages)
        assert len(source()) == count
        assert min(together.values()) >= TOGETHER
        assert max(collections.Counter(s3.relay.requests).values()) == 1
        assert len(s3.relay.requests) <= 2 * count + 12


def watch_overlap(relay, stages):
    """The most requests that wait at once, for each kind. They are held until enough have gathered."""
    together = dict.fromkeys(stages, 0)
    relay.requests.clear()

    def fault(request):
        stage = next((stage for stage in stages if stage in request.partition(b"\r\n")[0]), None)
        if stage:
            together[stage] = max(together[stage], relay.most_waiting)
        relay.most_waiting = 0
        relay.gathers = TOGETHER if stage and together[stage] < TOGETHER else 0

    relay.fault = fault
    return together


def test_a_large_list_is_fetched_once_and_nothing_is_kept(http, tmp_path, monkeypatch):
    monkeypatch.setattr(fetched, "_OWN_FILE", 400_000)
    monkeypatch.setattr(tempfile, "tempdir", str(spool := tmp_path / "spool"))
    spool.mkdir()
    write(http.folder / "train.list", lines("images/{}.jpg 1", range(30_000)))
    for _ in range(2):
        assert image_list(f"{http.url}/train.list")[-1]["path"] == f"{http.url}/images/29999.jpg"
    assert len(http.relay.requests) == 2
    assert not any(spool.iterdir())
    assert not [file for file in psutil.Process().open_files() if file.path.startswith(str(spool))]


def test_an_outage_is_never_taken_for_a_missing_file(storage, monkeypatch):
    write_sets(storage.folder)
    monkeypatch.setenv("HEADRACE_RETRIES", "0")
    cases = [(2, b"images/plain.jpg"), (3, b"classes.txt"), (3, b"plain.xml"), (6, b"plain.txt")]
    cases += [(6, b"plain.jpg"), (9, b"plain.wav"), (10, b"plain.wav"), (11, b"kaldi/text")]
    if storage.url.startswith("s3"):
        cases[1] = 3, b"JPEGImages"  # the listing has told that there is no classes.txt
    for number, name in cases:
        storage.relay.fault = lambda request, name=name: "503" if name in request else None
        with pytest.raises(Unreachable):
            WITHOUT_LISTING[number](storage.url)


def test_a_wrong_key_is_not_taken_for_an_empty_set(s3):
    write_sets(s3.folder)
    fsspec.config.conf["s3"]["secret"] = "wrong"
    for source in WITH_LISTING + WITHOUT_LISTING:
        with pytest.raises(PermissionError):
            source(s3.url)
    with pytest.raises(PermissionError):
        audio_manifest(s3.folder / "speech/train.csv", root=f"{s3.url}/speech/clips")


def test_missing_files_are_reported_as_they_are_locally(storage):
    write_sets(storage.folder)
    (storage.folder / "speech/clips/plain.wav").unlink()
    (storage.folder / "voc/Annotations/plain.xml").unlink()
    assert audio_manifest(f"{storage.url}/speech/train.csv")[0]["duration"] == 0
    with pytest.raises(ValueError, match=r"pairs.txt line 1: there is no file .*plain.xml"):
        voc(f"{storage.url}/voc/pairs.txt")
    with pytest.raises(FileNotFoundError, match="has no image set 'test'"):
        voc(f"{storage.url}/voc", "test")
    with pytest.raises(FileNotFoundError, match=f"{storage.url}/none.txt"):
        image_list(f"{storage.url}/none.txt")
    with pytest.raises(IsADirectoryError, match="images"):
        image_list(f"{storage.url}/images/")


def test_a_segment_costs_its_ranges_and_a_failure_in_a_decoder_surfaces(storage, monkeypatch):
    noise = np.random.default_rng(0).integers(-9999, 9999, 16000 * 200, np.int16)
    for name in ("long.wav", "long.flac"):
        soundfile.write(storage.folder / name, noise, 16000)
    save(storage.folder / "large.bmp", photo(600, 600))
    records = [{"path": f"{storage.url}/long.{s}", "offset": 150, "duration": 1} for s in ("wav", "flac")]
    for record in records:
        storage.relay.requests.clear()
        assert (audio.Load()(record)["audio"] * 32768 == noise[16000 * 150 :][:16000]).all()
        assert len(storage.relay.requests) <= 6
    monkeypatch.setenv("HEADRACE_RETRIES", "0")
    storage.relay.fault = lambda request: "503" if b"bytes=" in request and b"=0-" not in request else None
    for record in records:
        with pytest.raises(Unreachable, match="long"):
            audio.Load()(record)
    assert read_header(f"{storage.url}/large.bmp").stored == (600, 600)
    with pytest.raises(Unreachable, match=r"large\.bmp"):
        vision.Load()(f"{storage.url}/large.bmp")


def test_local_sets_import_nothing_for_urls(tmp_path):
    write(tmp_path / "a.list", "a.jpg 1\n")
    script = "import sys, headrace; headrace.sources.image_list('a.list')[0]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    assert not {"fsspec", "asyncio", "ssl"} & set(modules)
