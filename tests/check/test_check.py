import json
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image
from support import photo, save, tone
from typer.testing import CliRunner

import headrace as hr
from headrace import vision
from headrace.cli import app


@pytest.fixture(autouse=True)
def in_a_folder_of_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(12):
        save(f"images/{number}.jpg", photo(60, 80, number))


def write(name, text, encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="") as file:
        file.write(text)


def read(name, encoding="utf-8"):
    with open(name, encoding=encoding, newline="") as file:
        return file.read()


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)], catch_exceptions=False)


def found(*arguments):
    """The exit status, the format, and each finding's kind and line."""
    result = check(*arguments, "--json")
    assert result.exit_code < 2, result.stderr
    report = json.loads(result.stdout)
    places = sorted((finding["line"] or 0, finding["kind"]) for finding in report["findings"])
    return result.exit_code, report["sets"][0]["format"], places


def cut(source, target):
    with open(source, "rb") as whole, open(target, "wb") as half:
        half.write(whole.read()[:900])


def test_every_fault_in_an_image_list_is_found_and_the_errors_can_be_left_out():
    exif = Image.Exif()
    exif[0x0112] = 6
    cut("images/0.jpg", "half.jpg")
    write("empty.jpg", "")
    write("text.jpg", "no image")
    save("png.jpg", photo(9, 9), format="PNG")
    save("grey.jpg", photo(9, 9)[..., 0])
    save("turned.jpg", photo(9, 12), exif=exif)
    shutil.copy("images/1.jpg", "副本.jpg")
    bad = ["gone.jpg,0", "half.jpg,0", "empty.jpg,0", "text.jpg,0", "images/0.jpg,x"]
    odd = ["png.jpg,0", "grey.jpg,0", "turned.jpg,0", "images/1.jpg,0", "副本.jpg,3"]
    fine = [f"images/{number}.jpg,0" for number in range(2, 12)]
    write("train.csv", before := "\r\n".join(["path,label", *bad, *odd, *fine]), "utf-16")
    kinds = [
        "missing file",
        *["unreadable file"] * 3,
        "bad record",
        "misnamed file",
        "odd mode",
        "EXIF rotation",
    ]
    expected = [(0, "class imbalance"), (0, "label gap"), *enumerate(kinds, 2), (11, "duplicate")]
    assert found("train.csv", "--write-clean", "clean.csv") == (1, "image_list", expected)
    assert read("clean.csv", "utf-16") == "\r\n".join(["path,label", *odd, *fine])
    assert read("train.csv", "utf-16") == before and found("clean.csv")[0] == 0
    text = check("train.csv", "--show", 1).stdout
    assert "train.csv line 3: " in text and "... and 2 more" in text and "nothing is labelled 1 to 2" in text
    assert "but is labelled otherwise" in text and "5 errors, 6 warnings" in text


def test_the_suggested_budget_is_enough():
    budget = json.loads(check("images", "--json", "--batch-size", 12, "--size", 700).stdout)[
        "suggested_memory"
    ]
    pipeline = hr.sources.image_folder("images").map(
        vision.Load(vision.Resize((700, 700)), vision.Normalize())
    )
    (batch,) = hr.Loader(pipeline.batch(12), memory=budget)
    assert 3 <= budget / batch["image"].nbytes < 4


def test_overlap_between_lists_is_by_content():
    shutil.copy("images/0.jpg", "copy.jpg")
    write("train", "images/0.jpg 0\nimages/1.jpg 1\n")
    write("test", "images/2.jpg 0\ncopy.jpg 1\n")
    assert found("train", "test") == (0, "image_list", [(2, "overlap")])


def test_faults_in_a_list_of_boxes():
    boxes = [
        (0, "1,1,9,9"),
        (1, "5,5,5,9"),
        (2, "1,1,81,9"),
        (3, "9,9,1,1"),
        (3, "1,1,9,9"),
        (4, "1,1,900,9"),
    ]
    write(
        "boxes", "".join(f"images/{number}.jpg\t0\t{box}\n" for number, box in boxes) + "images/5.jpg\t0\t1\n"
    )
    expected = [
        (2, "empty box"),
        (3, "clipped box"),
        (4, "reversed box"),
        (6, "outside box"),
        (7, "bad record"),
    ]
    assert found("boxes", "--write-clean", "clean") == (1, "box_list", expected)
    assert read("clean").splitlines() == read("boxes").splitlines()[:3]
    write("boxes", "images/0.jpg\t0\t30,30,9,9\n")
    assert found("boxes", "-o", "boxes=xywh") == (0, "box_list", [])


def voc_xml(width):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    size = f"<size><width>{width}</width><height>60</height></size>"
    return f"<annotation>{size}<object><name>cat</name>{box}</object></annotation>"


def test_faults_in_voc_and_yolo(tmp_path):
    (tmp_path / "Annotations").mkdir()
    for number, text in enumerate([voc_xml(80), voc_xml(160), voc_xml(80)[:-3]]):
        write(f"Annotations/{number}.xml", text)
    write("pairs", "".join(f"images/{n}.jpg Annotations/{n}.xml\n" for n in (2, 1, 0)))
    for path, unlabelled in ((".", 9), ("pairs", 0)):
        kinds = [(0, "unlabelled image")] * unlabelled + [(0, "wrong size"), (1, "bad record")]
        assert found(path, "--write-clean", "clean") == (1, "voc", kinds)
        assert [record["image_id"] for record in hr.sources.voc("clean")] == ["0"]
    shutil.rmtree("Annotations")
    (tmp_path / "labels").mkdir()
    for name, text in (("0", "0 .5 .5 .2 .2"), ("1", "0 .5 .5 .2 .2\n0 .5"), ("gone", "")):
        write(f"labels/{name}.txt", text)
    kinds = [(0, "stray labels"), *[(0, "unlabelled image")] * 10, (2, "bad record")]
    assert found(".", "--write-clean", "clean") == (1, "yolo", kinds)
    assert (found("clean")[:2], len(hr.sources.yolo("clean"))) == ((0, "yolo"), 11)


def test_faults_in_coco_and_wider():
    images = [{"id": i, "file_name": f"images/{i}.jpg", "width": 80, "height": 60} for i in (0, 1, 77)]
    boxes = [{"image_id": i, "category_id": 1, "bbox": [1, 2, 9, 9], "id": 5} for i in (0, 1, 77, 5)]
    boxes[1]["bbox"][2] = 900
    document = {"info": {}, "images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    write("coco.json", json.dumps(document))
    kinds = [(1, "bad record"), (1, "missing file"), (1, "outside box")]
    assert found("coco.json", "--write-clean", "clean") == (1, "coco", kinds)
    assert json.loads(read("clean")) == document | {"images": images[:1], "annotations": boxes[:1]}
    blocks = [
        f"images/{name}.jpg\n{count}\n1 2 9 9 0 0 0 0 0 0\n" for name, count in ((77, 1), (0, 1), (1, 2))
    ]
    write("faces", "".join(blocks))
    assert found("faces", "--write-clean", "clean") == (1, "wider", [(1, "missing file"), (8, "bad record")])
    assert read("clean") == blocks[1]


def test_faults_in_speech():
    clips = {
        "0": tone(1),
        "1": tone(1, 8000),
        "2": np.zeros(16000),
        "3": tone(0.1),
        "4": tone(1.1),
        "5": tone(1),
    }
    for name, samples in clips.items():
        soundfile.write(f"{name}.wav", samples, 8000 if name == "1" else 16000)
    soundfile.write("6.wav", tone(0.9), 16000, format="FLAC")
    cut("0.wav", "7.wav")
    texts = ["ab", "ab", "ab", "aabb", "abc", "ab", "", "ab"]
    entries = [{"wav": f"{number}.wav", "txt": text} for number, text in enumerate(texts)]
    entries[0]["duration"] = 2
    write("train", "\n".join(map(json.dumps, entries)))
    write("vocab", "['a', 'b']")
    kinds = [
        "wrong duration",
        "mixed sample rates",
        "silence",
        "short clip",
        "unknown character",
        "duplicate",
    ]
    expected = [*enumerate(kinds, 1), (7, "empty transcript"), (7, "misnamed file"), (8, "unreadable file")]
    arguments = "--vocabulary", "vocab", "--report", "report.html", "--write-clean", "clean"
    assert found("train", *arguments) == (1, "audio_manifest", expected)
    assert len(hr.sources.audio_manifest("clean")) == 5 and "Duration, seconds" in read("report.html")
    write("wav.scp", "a 0.wav\nb 7.wav\n")
    assert found(".", "--write-clean", "clean") == (1, "kaldi", [(2, "unreadable file")])
    assert [record["id"] for record in hr.sources.audio_manifest("clean")] == ["a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no such file or folder"),
        (["notes"], "names no images and no audio"),
        (["train", "--format", "pdf"], "--format must be one of"),
        (["train", "--split", "val"], "but no split"),
        (["train", "--memory", "lots"], "--memory must be"),
        (["train", "--memory", "1kB"], "needs a larger budget"),
        (["train", "--encoding", "runes"], "is unknown"),
        (["train", "--write-clean", "./train"], "is part of the input"),
        (["train", "--report", "images/0.jpg"], "is part of the input"),
        (["train", "--report", "no/folder.html"], "cannot be written"),
    ],
)
def test_what_cannot_run_exits_with_2(arguments, message):
    write("notes", "to do\n")
    write("train", "images/0.jpg 0\n")
    result = check(*arguments)
    assert (result.exit_code, read("train")) == (2, "images/0.jpg 0\n")
    assert message in result.stderr


def test_escape_codes_stay_text_in_the_terminal():
    write("train\x1b[2J", "images/0.jpg \x1b[31mred\n[bold]\x1b]0;x\x07.jpg b\n")
    output = CliRunner().invoke(app, ["check", "train\x1b[2J", "--write-clean", "\x1b[1m"], color=True).output
    assert "\x1b" not in output and "\x07" not in output and r"[bold]\x1b]0;x\x07.jpg" in output


def test_public_sets(real_data):
    assert found(real_data / "photos") == (0, "image_folder", [(0, "odd mode")] * 2)
    status, format, places = found(real_data / "detection/voc_bccd")
    assert (status, format, [line for line, kind in places if kind == "empty box"]) == (0, "voc", [55, 163])
    places = found(real_data / "detection/wider_face/wider_face_split/wider_face_val_bbx_gt.txt")[2]
    assert sum(kind == "empty box" for _, kind in places) == 11
    status, format, places = found(real_data / "detection/yolo_coco")
    assert (status, format, places.count((0, "missing split"))) == (0, "yolo", 1)
    assert found(real_data / "speech/librispeech") == (0, "audio_manifest", [])
