"""WebDataset shards, as the webdataset package, tarfile and GNU tar write them."""

import io
import json
import os
import pickle
import subprocess
import tarfile
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import webdataset
from support import KiB, MiB, notes, pack, photo, save, tone, write_shards

import headrace as hr
from headrace import audio, vision
from headrace.plan.stream import origin_of
from headrace.sources.shards.archive import Place
from headrace.sources.shards.keys import samples_in


def read(*arguments, **keywords):
    return list(hr.Loader(hr.sources.tar(*arguments, **keywords), executor="inline"))


def labels(records):
    return [record["label"] for record in records]


def test_what_webdataset_writes_reads_as_it_reads_it(tmp_path):
    picture = Path(save(tmp_path / "a.jpg", photo(40, 60))).read_bytes()
    with webdataset.ShardWriter(str(tmp_path / "s-%02d.tar"), maxcount=4, verbose=0) as writer:
        for n in range(10):
            extras = {
                "txt": f"猫 {n}",
                "json": {"n": n, "x": None},
                "npy": np.arange(n + 1),
                "seg.png": b"mask",
            }
            writer.write({"__key__": f"a.b/{n}", "jpg": picture, "cls": n, **extras})
    pattern = str(tmp_path / "s-{00..02}.tar")
    theirs = list(
        webdataset.WebDataset(pattern, shardshuffle=False).decode(only=["cls", "txt", "json", "npy"])
    )
    for ours, other in zip(read(pattern), theirs, strict=True):
        assert (ours["key"], ours["bytes"], ours["seg.png"]) == (other["__key__"], other["jpg"], b"mask")
        assert (ours["label"], ours["text"], json.loads(ours["json"])) == (
            other["cls"],
            other["txt"],
            other["json"],
        )
        assert np.array_equal(ours["npy"], other["npy"])
        assert ours["path"] == f"{other['__url__']}/{other['__key__']}.jpg"
    assert len(theirs) == 10


def test_images_and_speech_load_from_shards(tmp_path):
    path = save(tmp_path / "a.png", photo(40, 60))
    soundfile.write(sound := io.BytesIO(), tone(0.1), 16000, format="FLAC")
    pack(tmp_path / "i.tar", [(f"{n}.input.PNG", Path(path).read_bytes()) for n in range(3)])
    pack(tmp_path / "s.tar", [("0.flac", sound.getvalue()), ("0.txt", b"a tone\n")])
    batch = hr.Loader(hr.sources.tar(tmp_path / "i.tar").map(vision.Load()).batch(3)).peek()
    assert np.array_equal(batch["image"], [photo(40, 60)] * 3)
    clip = hr.Loader(hr.sources.tar(tmp_path / "s.tar").map(audio.Load())).peek()
    assert (clip["audio"].shape, clip["text"]) == ((1600,), "a tone")


def test_a_bad_image_is_named_by_its_shard_and_can_be_dropped(tmp_path):
    good = Path(save(tmp_path / "a.jpg", photo(40, 60))).read_bytes()
    plan = hr.sources.tar(pack(tmp_path / "a.tar", [("0.jpg", good), ("1.jpg", b"text")])).map(vision.Load())
    with pytest.raises(OSError, match=r"a\.tar/1\.jpg") as caught:
        list(hr.Loader(plan))
    assert "a.tar/1.jpg" in notes(caught.value)
    assert [record["key"] for record in hr.Loader(plan, on_error="drop")] == ["0"]


def test_a_sample_without_an_image_says_what_it_has(tmp_path):
    plan = hr.sources.tar(pack(tmp_path / "a.tar", [("7.cls", b"1")])).map(vision.Load())
    with pytest.raises(KeyError, match=r"has \['key', 'shard', 'label'\]") as caught:
        list(hr.Loader(plan))
    assert f"7 in {tmp_path}/a.tar" in notes(caught.value)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_format_with_long_names_and_odd_sizes(tmp_path, mode, format):
    sizes = (0, 1, 511, 512, 513, 600 * KiB)
    files = [(f"{'长' * 40}/{'n' * 60}{size}.jpg", os.urandom(min(size, 600)).ljust(size)) for size in sizes]
    records = read(pack(tmp_path / "a.tar", files, mode, format))
    assert [(record["key"] + ".jpg", record["bytes"]) for record in records] == files


def test_a_folder_packed_with_gnu_tar_and_joined_with_cat(tmp_path):
    for name in ("a/1.jpg", "a/1.cls", "a/._1.jpg", "a/README", "a/2.jpg", "a/2.cls"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("3\n")
    packed = subprocess.check_output(["tar", "--sort=name", "-c", "./a"], cwd=tmp_path)
    other = Path(pack(tmp_path / "b", [("__meta__/a.json", b"{}"), ("b.jpg", b""), ("b.cls", b"4")]))
    (tmp_path / "all.tar").write_bytes(packed + other.read_bytes())
    assert [(r["key"], r["label"]) for r in read(tmp_path)] == [("a/1", 3), ("a/2", 3), ("b", 4)]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_shard_that_is_cut_off_anywhere_is_an_error(tmp_path, mode):
    files = [(f"{n}.{suffix}", b"1" * size) for n in range(3) for suffix, size in (("jpg", 700), ("cls", 1))]
    whole = Path(path := pack(tmp_path / "a.tar", files, mode)).read_bytes()
    end = len(whole) if mode == "w:gz" else -(-len(whole.rstrip(b"\0")) // 512) * 512 + 512
    for size in {*range(0, end, 512), *range(1, end, 97), end - 1}:
        Path(path).write_bytes(whole[:size])
        with pytest.raises(OSError, match=r"a\.tar is (cut off|empty|no tar archive)"):
            for record in hr.Loader(hr.sources.tar(path), on_error="drop", executor="inline"):
                assert (len(record["bytes"]), record["label"]) == (700, 1)


def test_a_damaged_header_is_never_misread(tmp_path):
    whole = Path(path := pack(tmp_path / "a.tar", [("0.jpg", b"a"), ("1.jpg", b"b")], format=0)).read_bytes()
    for at in range(1024, 1024 + 512, 7):
        Path(path).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(OSError, match=r"is damaged before byte 1,536, in or after 0\.jpg"):
            read(path)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([("0.jpg", b""), ("1.jpg", b""), ("0.cls", b"1")], "files of 0 in several places.*--sort=name"),
        ([("0.jpg", b""), ("0.jpg", b"")], "twice"),
        ([("0.cls", b"cat")], r"holds 0\.cls, which cannot be read: .*pass classes="),
        ([("0.npy", b"\x80\x04K\x01.")], r"holds 0\.npy, which cannot be read"),
        ([("0.npy", b"PK\x05\x06" + bytes(18))], r"holds 0\.npy, which cannot be read"),
        ([("0.path", b"/etc")], "a second field 'path'"),
        ([("README", b"")], "holds no samples"),
    ],
)
def test_bad_contents(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        read(pack(tmp_path / "a.tar", files))


def test_a_link_is_not_passed_over(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        entry = tarfile.TarInfo("0.jpg")
        entry.type, entry.linkname = tarfile.SYMTYPE, "elsewhere"
        archive.addfile(entry)
    with pytest.raises(OSError, match=r"0\.jpg, which is a link"):
        read(tmp_path)


def test_ways_to_name_shards(tmp_path):
    write_shards(tmp_path, [2, 1, 2])
    for names in (
        tmp_path,
        f"{tmp_path}/{{00..02}}.tar",
        f"{tmp_path}/*.tar",
        [f"{tmp_path}/0{{0,1}}.tar", "02.tar"],
    ):
        assert labels(read(names, root=tmp_path)) == [0, 1, 2, 3, 4]
    with pytest.raises(FileNotFoundError, match=r"03\.tar"):
        hr.sources.tar("{00..03}.tar", tmp_path)
    for names, message in (("*.tgz", "names no shards"), ([], "at least one"), ("pipe:curl a", "never run")):
        with pytest.raises(ValueError, match=message):
            hr.sources.tar(names, tmp_path)


def test_shuffle_mixes_the_shards_anew_and_a_state_outlives_a_move(tmp_path):
    write_shards(tmp_path / "a", [3] * 12)
    loader = hr.Loader(hr.sources.tar(tmp_path / "a").shuffle(1))
    first, second = labels(loader), labels(loader)
    assert sorted(first) == sorted(second) == list(range(36)) and list(range(36)) != first != second
    loader.set_epoch(1)
    taken = [record["label"] for _, record in zip(range(7), loader, strict=False)]
    state = loader.state_dict()
    loader.close()
    resumed = hr.Loader(hr.sources.tar((tmp_path / "a").rename(tmp_path / "b")).shuffle(1))
    resumed.load_state_dict(state)
    assert taken + labels(resumed) == second
    with pytest.raises(ValueError, match="another length or order"):
        hr.Loader(hr.sources.tar(tmp_path / "b/0*.tar").shuffle(1)).load_state_dict(state)


@pytest.mark.parametrize(
    ("start", "stop"),
    [(1500, None), (1024, 1536), (1024, 1024 + 2 * MiB)],
    ids=["a download into a file of full size", "the header of an empty file", "a hole"],
)
def test_zeros_do_not_pass_for_an_end_mark(tmp_path, start, stop):
    files = [("0.jpg", b"a" * 500), ("1.jpg", b""), ("2.jpg", b"c" * (2 * MiB - 1024)), ("3.jpg", b"d")]
    whole = bytearray(Path(path := pack(tmp_path / "a.tar", files, format=0)).read_bytes())
    whole[start:stop] = bytes(len(whole[start:stop]))
    Path(path).write_bytes(whole)
    with pytest.raises(OSError, match=r"is damaged: it has zeros"):
        read(path)


@pytest.mark.parametrize("options", ["-b 1", "-b 2048", "--format=v7", "-I 'bzip2 -1'", "-V label"])
def test_what_gnu_tar_writes_with_options(tmp_path, options):
    (tmp_path / "0.jpg").write_bytes(b"a")
    subprocess.check_call(f"tar {options} -cf a.tar 0.jpg", shell=True, cwd=tmp_path)
    assert [record["bytes"] for record in read(tmp_path)] == [b"a"]


@pytest.mark.parametrize("field", ["GNU.sparse.size", "GNU.sparse.realsize"])
def test_a_sparse_file_is_not_read_without_its_holes(tmp_path, field):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        entry = tarfile.TarInfo("0.npy")
        entry.pax_headers = {field: "4096"}
        archive.addfile(entry)
    with pytest.raises(OSError, match=r"0\.npy, which is sparse\. Pack without --sparse"):
        read(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"])
def test_text_however_it_was_saved(tmp_path, encoding):
    texts = {"0.cls": "3.0\r\n", "0.txt": "a 中文\r\nsat \r\n\x1a", "0.json": '{"a": "猫"}', "1.cls": "4"}
    path = pack(tmp_path / "a.tar", [(name, text.encode(encoding)) for name, text in texts.items()])
    is_marked = encoding in ("utf-8-sig", "utf-16")
    if not is_marked:
        with pytest.raises(ValueError, match=r"0\.(cls|txt), .*encoding="):
            read(path)
    first, second = read(path, encoding=None if is_marked else encoding)
    assert (labels([first, second]), first["text"], first["json"]) == ([3, 4], "a 中文\nsat", texts["0.json"])


def test_every_part_of_a_pattern_must_name_a_shard(tmp_path):
    write_shards(tmp_path / "a", [2])
    with pytest.raises(ValueError, match=r"b/\*\.tar names no shards"):
        hr.sources.tar("{a,b}/*.tar", tmp_path)


def test_a_root_is_no_pattern(tmp_path):
    write_shards(tmp_path / "set [1]", [2])
    assert labels(read("*.tar", tmp_path / "set [1]")) == labels(read(f"{tmp_path}/set [1]/*.tar")) == [0, 1]


def archive_of(members):
    return SimpleNamespace(
        members=lambda: members, has_files=True, error=ValueError, start=Place(), place=None
    )


def test_a_long_shard_takes_little_memory():
    def most_held(count):
        members = ((f"{n}.jpg", b"") for n in range(count))
        tracemalloc.start()
        try:
            assert sum(1 for _ in samples_in(archive_of(members))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert most_held(40_000) < 2 * MiB


def test_files_that_lie_apart_are_found_however_late():
    names = [*(f"{n}.jpg" for n in range(30_000)), "17000.cls"]
    archive = archive_of((name, b"") for name in names)
    with pytest.raises(ValueError, match="files of 17000 in several places"):
        list(samples_in(archive))


def test_a_short_run_of_zeros_is_no_end_mark_either(tmp_path):
    path = Path(pack(tmp_path / "a.tar", [(f"{n}.jpg", b"x" * 3584) for n in range(20)], format=0))
    whole = path.read_bytes()
    for start, stop in ((4096 * 14, len(whole)), (4096 * 14 + 900, len(whole)), (4096, 8192)):
        path.write_bytes(whole[:start] + bytes(stop - start) + whole[stop:])
        with pytest.raises(OSError, match="it has zeros in place of files"):
            read(path)


def fields(tmp_path, names, **options):
    """Each sample's key, the ending of its `bytes`, and its other fields."""
    records = read(pack(tmp_path / "a.tar", [(name, b"1") for name in names.split()]), **options)
    return [
        " ".join(
            [
                r["key"],
                r.get("path", "-").rpartition(".")[2],
                *sorted(r.keys() - {"key", "path", "bytes", "shard"}),
            ]
        )
        for r in records
    ]


@pytest.mark.parametrize(
    ("names", "samples"),
    [
        ("p.v2.07.cls p.v2.07.jpg p.v2.08.cls p.v2.08.jpg", ["p.v2.07 jpg label", "p.v2.08 jpg label"]),
        ("p.007.jpg p.007.seg.png p.008.jpg p.008.seg.png", ["p.007 jpg seg.png", "p.008 jpg seg.png"]),
        ("cat.0.jpg cat.1.jpg dog.0.jpg dog.1.jpg", ["cat.0 jpg", "cat.1 jpg", "dog.0 jpg", "dog.1 jpg"]),
        ("7_png.rf.ab.jpg 7_png.rf.ab.txt 7_png.rf.0c.jpg", ["7_png.rf.ab jpg text", "7_png.rf.0c jpg"]),
        ("2.5s_a.wav 2.5s_a.txt 3.5s_a.wav 3.5s_a.txt", ["2.5s_a wav text", "3.5s_a wav text"]),
        ("Mr.Li.wav Mr.Li.txt", ["Mr.Li wav text"]),
        ("4.left.jpg 4.right.jpg 5.cam0.png 5.cam1.png", ["4 - left.jpg right.jpg", "5 - cam0.png cam1.png"]),
        ("4.0.jpg 4.1.jpg a.0001.jpg a.0002.jpg a.json", ["4 - 0.jpg 1.jpg", "a - 0001.jpg 0002.jpg json"]),
        ("4.input.png 4.input.json 5.jpg 5.png 5.seg.png", ["4 png input.json", "5 jpg png seg.png"]),
    ],
)
def test_dots_in_names_and_in_fields(tmp_path, names, samples):
    assert fields(tmp_path, names) == samples


def test_names_that_share_their_start_are_not_held_together():
    members = ((f"img.{n // 2:05}.{('cls', 'jpg')[n % 2]}", b"") for n in range(1000))
    key, files, _ = next(samples_in(archive_of(members)))
    assert (key, list(files)) == ("img.00000", ["cls", "jpg"]) and len(list(members)) > 900


@pytest.mark.parametrize(
    ("names", "apart"),
    [
        ("2.5s_a.wav 2.7s_b.wav", ["2.5s_a wav", "2.7s_b wav"]),
        ("s1.1.wav s1.1.txt s1.2.wav s1.2.txt", ["s1.1 wav text", "s1.2 wav text"]),
        ("a.jpg a.cls a.copy.jpg a.copy.cls", ["a jpg label", "a.copy jpg label"]),
    ],
)
def test_dots_in_doubt_need_key(tmp_path, names, apart):
    with pytest.raises(ValueError, match=r'may be a sample or a part of one.*key="last dot"'):
        fields(tmp_path, names)
    assert fields(tmp_path, names, key="last dot") == apart
    assert len(fields(tmp_path, names, key="first dot")) == 1


def test_media_says_which_file_is_loaded(tmp_path):
    with pytest.raises(ValueError, match=r'both \.png and \.tif.*media="png" or "tif"'):
        fields(tmp_path, "1.tif 1.png")
    assert fields(tmp_path, "1.tif 1.png", media="tif") == ["1 tif png"]
    assert fields(tmp_path, "1.jpg 1.flac", media=".flac") == ["1 flac jpg"]
    assert fields(tmp_path, "1.l.png 1.r.png", media="r.png") == ["1 png l.png"]


def test_classes_number_names_in_files_and_folders(tmp_path):
    files = [("0.cls", b"owl\n"), ("1.cls", b"0"), ("set/hen/2.jpg", b"")]
    path = pack(tmp_path / "a.tar", files)
    assert labels(read(path, classes=["ant", "hen", "owl"])) == [2, 0, 1]
    with pytest.raises(ValueError, match=r"0\.cls.*'owl' is none of the 2 classes="):
        read(path, classes=["ant", "hen"])
    with pytest.raises(ValueError, match=r"hen/2, which has no \.cls file"):
        read(path, classes=["owl"])


def test_braces_expand_as_in_a_shell_but_not_in_a_query():
    def named(pattern):
        return [
            name.removeprefix("http://127.0.0.1/")
            for name in origin_of(hr.sources.tar("http://127.0.0.1/" + pattern)).files
        ]

    assert named("{a,b{08..12..2}}.tar") == ["a.tar", "b08.tar", "b10.tar", "b12.tar"]
    assert named("{0..1}.tar?sig={x,y}}") == ["0.tar?sig={x,y}}", "1.tar?sig={x,y}}"]
    assert named("get?shard={0..1}") == ["get?shard=0", "get?shard=1"]
    assert named("a{.tar") == ["a{.tar"]
    with pytest.raises(ValueError, match="more than 1,000,000 shards"):
        named("{0..99999999999}.tar")


def test_examples_come_in_the_listed_order(tmp_path):
    write_shards(tmp_path, [2, 1, 2, 3])
    shards = pickle.loads(pickle.dumps(origin_of(hr.sources.tar(tmp_path).shuffle(4, seed=1))))
    assert labels(shards.examples()) == list(range(8))
