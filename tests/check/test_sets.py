"""All of a set is checked, and what --write-clean leaves opens as it says."""

import json
from pathlib import Path

import pytest
import soundfile
from support import photo, save, tone
from typer.testing import CliRunner

import headrace as hr
from headrace.cli import app


@pytest.fixture(autouse=True)
def beside_a_set(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    for number, name in enumerate("abc"):
        save(f"set/images/{name}.jpg", photo(60, 80, number))


def write(files, encoding="utf-8"):
    for name, text in files.items():
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", name).write_text(text, encoding)


def check(*arguments):
    return CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)


def report(*arguments):
    return json.loads(check(*arguments, "--json").stdout)


def cleaned(*arguments):
    """The count that is printed, and the result of the printed call."""
    line = check(*arguments, "--write-clean", "out/clean").stdout.splitlines()[-1]
    count, call = line.removeprefix("Wrote ").split(" records. Open it with ")
    return count, eval(call, {"hr": hr})


def xml(name, right=9):
    box = f"<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>{right}</xmax><ymax>9</ymax></bndbox>"
    return f"<annotation><object><name>{name}</name>{box}</object></annotation>"


def coco(*changes):
    box = {"category_id": 1, "bbox": [1, 2, 8, 7]}
    return json.dumps(
        {
            "description": "an unusual first key",
            "annotations": [box | {"image_id": name} for name in "abc"] + [box | c for c in changes],
            "images": [{"id": name, "file_name": f"images/{name}.jpg"} for name in "abc"],
            "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        }
    )


VOC = {"Annotations/a.xml": xml("dog"), "Annotations/b.xml": xml("cat", 0)}
YOLO_BOX = "1 0.0625 0.091666667 0.1 0.116666667"
# Each leaves a.jpg with one box of a dog, which is class 1.
SETS = {
    "malformed line": (
        {"list": "images/b.jpg\tcat\t1,2,x,7\nimages/a.jpg\tdog\t1,2,8,7\nimages/b.jpg\tcat\t1,2,8,7\n"},
        "set/list -o boxes=xywh",
        "1 of 2",
    ),
    "malformed annotations": (
        {"list": coco({"image_id": "b", "bbox": [1]}, {"image_id": "c", "category_id": 9})},
        "set/list",
        "1 of 3",
    ),
    "image set": (VOC | {"ImageSets/Main/val.txt": "a\nb\ngone\n"}, "set --split val", "1 of 3"),
    "pairs": (
        VOC | {"list": "images/a.jpg Annotations/a.xml\n", "label_list.txt": "cat\ndog\n"},
        "set/list",
        "1 of 1",
    ),
    "YOLO list": (
        {
            "data.yaml": "train: list\nnames: [cat, dog]\nkpt_shape: [2, 2]",
            "list": "./images/a.jpg\n./images/b.jpg\n",
            "labels/a.txt": f"{YOLO_BOX} .1 .1 .1 .1",
            "labels/b.txt": "0 .5",
        },
        "set/data.yaml",
        "1 of 2",
    ),
    "CVAT": (
        {"list": "data/images/a.jpg\n", "images/a.txt": YOLO_BOX, "obj.names": "cat\ndog\n"},
        "set/list",
        "1 of 1",
    ),
}


@pytest.mark.parametrize("name", SETS)
def test_the_printed_call_opens_the_clean_set(name):
    files, arguments, expected = SETS[name]
    write(files)
    count, found = cleaned(*arguments.split())
    (record,) = found
    assert (count, found.classes, record["labels"].tolist()) == (expected, ("cat", "dog"), [1])
    assert Path(record["path"]).samefile("set/images/a.jpg")
    assert record["boxes"].round(3).tolist() == [[1, 2, 9, 9]]


def test_a_clean_image_list_keeps_its_encoding_and_classes():
    write({"list": "gone.jpg\tâne\nimages/a.jpg\tèbe\nimages/b.jpg\n"}, "cp1252")
    count, found = cleaned("set/list", "--encoding", "cp1252")
    assert (count, [(r["label"], r["text"]) for r in found]) == ("1 of 3", [(1, "èbe")])
    save("photos/dog/a.jpg", photo(9, 9))
    assert cleaned("photos")[1].classes == ("dog",)


def test_clips_without_a_transcript_or_past_their_duration_are_left_out():
    Path("clips").mkdir()
    for name in "ab":
        soundfile.write(f"clips/{name}.wav", tone(1), 16000)
    Path("clips/a.txt").write_text("hi")
    count, found = cleaned("clips")
    assert (count, [record["text"] for record in found]) == ("1 of 2", ["hi"])
    Path("clips/metadata.csv").write_text("file_name,duration,text\na.wav,0.5,hi\nb.wav,1,ho\n")
    assert report("clips")["counts"]["long clip"] == 1
    assert [record["text"] for record in cleaned("clips")[1]] == ["ho"]


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("images/_annotations.coco.json", coco(), "Pass that file"),
        ("images/a.json", '{"shapes": []}', "LabelMe"),
        ("images/a.xml", xml("cat"), "Pass each VOC folder"),
    ],
    ids=["COCO", "LabelMe", "VOC"],
)
def test_a_folder_does_not_pass_with_its_annotations_unread(name, text, advice):
    write({"class_index.json": '{"0": "images"}'})
    assert check("set").exit_code == 0
    write({name: text})
    result = check("set")
    assert result.exit_code == 2 and advice in " ".join(result.stderr.split())
    assert check("set", "--format", "image_folder").exit_code == 0


def test_every_split_of_a_yaml_file_is_checked():
    write({"data.yaml": "train: one\nval: two\ntest: gone", "one": "images/a.jpg", "two": "images/b.jpg"})
    write({"labels/a.txt": "0 .5 .5 .2 .2", "labels/b.txt": "0 .5"})
    found = report("set")
    assert [part["name"] for part in found["sets"]] == ["set (train)", "set (val)"]
    assert found["counts"] == {"bad record": 1, "missing split": 1}
    assert report("set", "--split", "train")["counts"] == {}


def test_sets_that_number_their_classes_differently():
    write({"one": "images/a.jpg cat 1 2 9 9\nimages/a.jpg dog 1 2 9 9", "two": "images/b.jpg dog 1 2 9 9"})
    (finding,) = report("set/one", "set/two")["findings"]
    assert finding["text"].startswith("label 0 is 'dog', but 'cat' in set/one")


def test_a_size_in_a_csv_is_compared_with_the_image():
    rows = "images/a.jpg,80,60,cat,1,2,9,9\nimages/b.jpg,160,120,cat,1,2,9,9\n"
    write({"list": "filename,width,height,class,xmin,ymin,xmax,ymax\n" + rows})
    assert [(f["line"], f["kind"]) for f in report("set/list")["findings"]] == [(3, "wrong size")]


def test_every_split_of_a_root_is_checked_and_numbered_alike():
    for number, name in enumerate(["train/ant", "train/bee", "train/wasp", "valid/ant", "valid/wasp"]):
        save(f"insects/{name}/0.jpg", photo(30, 30, number))
    Path("insects/valid/wasp/1.jpg").write_bytes(b"")
    result = report("insects")
    assert [(s["name"], s["classes"]) for s in result["sets"]] == [
        ("insects (train)", {"ant": 1, "bee": 1, "wasp": 1}),
        ("insects (valid)", {"ant": 1, "bee": 0, "wasp": 2}),
    ]
    assert result["counts"] == {"unreadable file": 1, "label gap": 1}
    count, clean = cleaned("insects", "--split", "valid")
    assert count == "2 of 3" and [record["label"] for record in clean] == [0, 2]


@pytest.mark.parametrize(
    ("format", "image", "annotation"),
    [
        ("voc", "{}/a.jpg", "{}/a.xml"),
        ("voc", "images/{}/a.jpg", "annotations/{}/a.xml"),
        ("yolo", "images/{}/a.jpg", "labels/{}/a.txt"),
        ("yolo", "{}/images/a.jpg", "{}/labels/a.txt"),
    ],
)
def test_every_split_of_a_detection_set_is_checked(format, image, annotation):
    for number, split in enumerate(["train", "test"]):
        save(f"set/export/{image.format(split)}", photo(60, 80, number))
        write({f"export/{annotation.format(split)}": xml("dog") if format == "voc" else YOLO_BOX})
    sets = report("set/export")["sets"]
    assert [(s["name"], s["format"], s["info"]["boxes"]) for s in sets] == [
        (f"set/export ({split})", format, 1) for split in ("train", "test")
    ]


def test_a_yaml_file_of_another_kind_decides_nothing():
    write({"Annotations/a.xml": xml("dog"), "mkdocs.yaml": "site_name: dogs\nnav: [index.md]\n"})
    assert report("set")["sets"][0]["format"] == "voc"


def test_paddleocrs_detection_list():
    region = {"transcription": "EXIT", "points": [[1, 2], [30, 2], [30, 9], [1, 9]]}
    write({"Label.txt": "".join(f"images/{name}.jpg\t{json.dumps([region])}\n" for name in "abz")})
    count, clean = cleaned("set/Label.txt")
    assert count == "2 of 3" and clean[1]["boxes"].tolist() == [[1, 2, 30, 9]]


@pytest.mark.parametrize("path", ["set/talk", "set/talk/metadata.csv"])
def test_ljspeech(path):
    write({"talk/metadata.csv": "t-1|At 5.|At five.\nt-2|Dr. No|Doctor No\n", "talk/wavs/t-2.wav": ""})
    soundfile.write("set/talk/wavs/t-1.wav", tone(1), 16000)
    count, clean = cleaned(path)
    assert count == "1 of 2" and (clean[0]["text"], clean[0]["duration"]) == ("At five.", 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_byte_order_mark_outlasts_its_line(encoding):
    mark = "\ufeff" * (encoding == "utf-16-be")
    write({"list": f"{mark}gone.jpg\t고양이\nimages/a.jpg\t개\nimages/b.jpg\t개\n"}, encoding)
    assert cleaned("set/list")[0] == "2 of 3"
    assert Path("out/clean").read_text(encoding) == f"{mark}images/a.jpg\t개\nimages/b.jpg\t개\n"
