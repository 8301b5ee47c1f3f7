"""Detection sets as tools export them, and the numbers that their splits share."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from box_sets import BOX, boxes, coco_file, image, loaded, thing, write, xml

from headrace.sources import box_list, coco, voc, wider, yolo
from headrace.vision import CenterCrop, Load

ROW = "{} .125 .4 .15 .4\n"
ALL = ("ant", "bee", "wasp")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names_in(pipeline):
    return [Path(record["path"]).stem for record in pipeline]


def numbering(pipeline):
    return pipeline.classes, [label for record in pipeline for label in record["labels"].tolist()]


def yolo_split(images, labels, name, label=0):
    image(f"{images}/{name}.jpg")
    write(f"{labels}/{name}.txt", ROW.format(label))


@pytest.mark.parametrize(
    "start", ["", "../", "Wasps-3/", "/content/datasets/Wasps-3/", "C:\\sets\\Wasps-3\\"]
)
@pytest.mark.parametrize("key", ["val", "valid"])
def test_roboflow_paths(start, key):
    for split in ("train", "valid"):
        yolo_split(f"renamed/{split}/images", f"renamed/{split}/labels", split)
        yolo_split(f"{split}/images", f"{split}/labels", "of another download")
    splits = f"train: {start}train/images\n{key}: {start}valid/images\ntest: {start}test/images\n"
    write("renamed/data.yaml", splits + "names: [ant]\nroboflow:\n  version: 3\n")
    write("renamed/environment.yml", "name: train\ndependencies: [numpy]\n")
    found = [names_in(yolo("renamed", split)) for split in (None, "val", "valid")]
    assert found == [["train"], ["valid"], ["valid"]]
    with pytest.raises(ValueError, match=r"'test' is .* which does not exist"):
        yolo("renamed", "test")


def test_yaml_and_class_files_obey_the_encoding():
    yolo_split("images", "labels", "a")
    write("classes.txt", "개미\n", "cp949")
    assert yolo(".", encoding="cp949").classes == ("개미",)
    write("data.yaml", "train: images\nnames: [말벌]\n", "cp949")
    assert yolo(".", encoding="cp949").classes == ("말벌",)
    with pytest.raises(ValueError, match=r"data.yaml line 2: .*encoding="):
        yolo(".")


@pytest.mark.parametrize("below", ["", "/xmls"])
def test_annotations_beside_images(below):
    image("set/images/a.png")
    xml(f"set/annotations{below}/a.xml", thing("bee"))
    write("set/annotations/a.txt", ROW.format(1))
    write("set/annotations/boxes.csv", "a.png,bee,10,20,40,60")
    write("set/classes.txt", "\n".join(ALL))
    for path in ("set", "set/images", f"set/annotations{below}"):
        assert (loaded(voc(path)), numbering(voc(path))) == ([BOX], (ALL, [1]))
    assert loaded(yolo("set/annotations")) == loaded(box_list("set/annotations/boxes.csv")) == [BOX]
    with pytest.raises(ValueError, match="pass its name as labels="):
        yolo("set")


def test_paddleocr_lists():
    def region(text, left, **more):
        return {
            "transcription": text,
            "points": [[left, 45], [left + 20, 40], [left + 22, 60], [left, 58]],
        } | more

    image("signs/a b.jpg")
    image("signs/b.jpg")
    regions = [region("###", -10), region('出口, "2"', 90), region("3.5", 95, difficult=True)]
    lines = f"signs/b.jpg\t[]\nsigns\\a b.jpg\t{json.dumps(regions, ensure_ascii=False)}\n"
    found = box_list(write("signs/Label.txt", lines))
    assert boxes(found[1]) == [[0, 40, 12, 60], [90, 40, 112, 60], [95, 40, 117, 60]]
    assert (found.classes, found[1]["difficult"].tolist()) == (("text",), [True, False, True])
    batches = found.map(Load(CenterCrop(50)))
    assert batches.batch(2)[0]["transcriptions"] == [[], ['出口, "2"', "3.5"]]
    assert batches.batch(1)[0]["transcriptions"] == [[]]
    quoted = 'signs/a b.jpg\t"{}"'.format(json.dumps(regions).replace('"', '""'))
    assert box_list(write("signs/Label.txt", quoted))[0]["transcriptions"] == found[1]["transcriptions"]
    with pytest.raises(ValueError, match=r"line 3: expected a path, a tab.* lacks 'points'"):
        box_list(write("signs/Label.txt", lines + 'signs/b.jpg\t[{"transcription": "x"}]'))


@pytest.mark.parametrize(
    ("images", "annotations"),
    [("set/{}", "set/{}"), ("set/{}/images", "set/{}/annotations"), ("set/images/{}", "set/annotations/{}")],
)
def test_voc_splits_in_folders(images, annotations):
    for split, names in (("train", ALL), ("valid", ALL[::2]), ("test", ("bee", "moth"))):
        image(f"{images.format(split)}/{split}.jpg")
        xml(f"{annotations.format(split)}/{split}.xml", *map(thing, names))
    with pytest.raises(ValueError, match="holds the splits train, valid, test: pass split="):
        voc("set")
    for found in (voc("set", "val"), voc(annotations.format("valid"))):
        assert (names_in(found), numbering(found), loaded(found)) == (["valid"], (ALL, [0, 2]), [BOX] * 2)
    assert numbering(voc("set", "val", classes=())) == (ALL[::2], [0, 1])
    with pytest.raises(ValueError, match=r"lacks \('moth'\).*classes="):
        voc("set", "test")


def test_lists_take_the_training_lists_numbers():
    image("a.jpg")
    for split, names in (("train", ALL), ("val", ALL[1:])):
        write(f"{split}.csv", "".join(f"a.jpg,{name},10,20,40,60\n" for name in names))
        write(f"pairs_{split}.txt", f"a.jpg {xml(f'{split}.xml', *map(thing, names))}")
    assert numbering(box_list("val.csv")) == numbering(voc("pairs_val.txt")) == (ALL, [1, 2])


@pytest.mark.parametrize(
    ("categories", "ids"), [({5: "bee", 9: "wasp"}, (2, 5, 9)), ({1: "wasp", 2: "bee"}, (None, 2, 1))]
)
def test_coco_takes_the_training_files_numbers_and_keeps_its_own_ids(categories, ids):
    coco_file("instances_train.json", [{"category_id": 2}] * 9000, {9: "wasp", 2: "ant", 5: "bee"})
    file = coco_file("instances_val.json", [{"category_id": key} for key in ids[1:]], categories)
    assert (numbering(coco(file)), coco(file).info["category_ids"]) == ((ALL, [1, 2]), ids)
    given = coco(file, classes=["wasp", "moth", "bee"])
    assert (numbering(given)[1], given.info["category_ids"]) == ([2, 0], (ids[2], None, ids[1]))
    with pytest.raises(ValueError, match="'wasp' is none of the classes"):
        coco(file, classes=["bee"])


def test_wider_takes_classes():
    image("a.jpg")
    found = wider(write("gt.txt", "a.jpg\n1\n1 2 30 40\n"), classes=["body", "face"])
    assert numbering(found) == (("body", "face"), [1])


@pytest.mark.parametrize(("images", "labels"), [("set/{}", "set/{}"), ("set/images/{}", "set/labels/{}")])
def test_yolo_splits_with_class_files_of_their_own(images, labels):
    for split, names in (("train", ALL), ("valid", ("wasp", "ant"))):
        yolo_split(images.format(split), labels.format(split), split)
        write(f"{labels.format(split)}/classes.txt", "\n".join(names))
    with pytest.raises(ValueError, match="holds the splits train, valid: pass split="):
        yolo("set")
    for found in (yolo("set", "val"), yolo(images.format("valid")), yolo(labels.format("valid"))):
        assert (names_in(found), numbering(found)) == (["valid"], (ALL, [2]))


@pytest.mark.parametrize(
    ("picture", "label_file", "message"),
    [
        ("images/b.jpg", "labels/b.jpg.txt", "seems meant for .*b.jpg.* Name it b.txt"),
        ("images/b.jpg", "labels/b .TXT", "seems meant for"),
        ("images/b.heic", "labels/b.txt", "b.heic, whose format is not read"),
        ("images/night/b.jpg", "labels/Night shots/b.txt", "night: its images have no folder of labels"),
    ],
)
def test_yolo_labels_that_would_be_lost_are_refused(picture, label_file, message):
    yolo_split("images", "labels", "a")
    write(picture, "")
    write(label_file, ROW.format(0))
    with pytest.raises(ValueError, match=message):
        yolo(".")


def test_images_without_objects():
    yolo_split("images", "labels", "a")
    xml("Annotations/a.xml", thing())
    for name in ("images/b.jpg", "images/empty/c.jpg", "images/empty/d.jpg"):
        image(name)
    write("labels/empty/c.txt", "")
    assert [len(record["boxes"]) for record in yolo(".")] == [1, 0, 0, 0]
    assert (names_in(voc(".")), voc(".").info["unlabelled_images"]) == (["a"], 1)


@pytest.fixture
def served(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_voc_over_http_numbers_all_image_sets_alike(served):
    for name in ALL:
        image(f"voc/JPEGImages/{name}.jpg")
        xml(f"voc/Annotations/{name}.xml", thing(name))
    write("voc/ImageSets/Main/fold1_train.txt", "\n".join(ALL))
    write("voc/ImageSets/Main/fold1_val.txt", "wasp")
    assert numbering(voc(f"{served}/voc", "fold1_val")) == (ALL, [2])
    write("voc/ImageSets/Main/test.txt", "bee\nwasp")
    with pytest.raises(ValueError, match=r"has the class 'ant'.* pass classes="):
        voc(f"{served}/voc", "fold1_train")
