import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from support import notes, photo, save

import headrace as hr
from headrace import vision
from headrace.sources import box_list, coco, voc, wider, yolo

# Every format's writer below gives these: two boxes, none, and one.
EXPECTED = [
    ("a b.jpg", [[10, 20, 50, 60], [100, 5, 180, 95]], ["dog", "traffic light"]),
    ("b.png", [], []),
    ("小猫.jpg", [[60, 40, 200, 100]], ["cat"]),
]
CLASSES = ("cat", "dog", "traffic light")


@pytest.fixture
def folder(tmp_path):
    for name, *_ in EXPECTED:
        save(tmp_path / "images" / name, photo(100, 200))
    return tmp_path


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def summary(pipeline):
    names = pipeline.classes or CLASSES
    return [
        (r["path"].rpartition("images/")[2], r["boxes"].round(3).tolist(), [names[i] for i in r["labels"]])
        for r in pickle.loads(pickle.dumps(pipeline))
    ]


def xml(boxes, names, size="<size><width>200</width><height>100</height></size>", more=""):
    things = "".join(
        "<object><name>{}</name>{}\n<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        "</object>\n".format(name, more, *box)
        for box, name in zip(boxes, names, strict=True)
    )
    return f"<annotation>\n<filename>stale.jpg</filename>{size}\n{things}</annotation>\n"


def write_voc(folder, prologue="", encoding="utf-8", **options):
    for name, boxes, names in EXPECTED:
        write(folder / "Annotations" / f"{name[:-4]}.xml", prologue + xml(boxes, names, **options), encoding)


def coco_document():
    ids = {"cat": 3, "dog": 17, "traffic light": 90}
    return {
        "annotations": [
            {"image_id": 10**12 + i, "bbox": [x, y, right - x, bottom - y], "category_id": ids[name]}
            for i, (_, boxes, names) in reversed(list(enumerate(EXPECTED)))
            for (x, y, right, bottom), name in zip(boxes, names, strict=True)
        ],
        "info": {"year": 2020},
        "categories": [{"id": number, "name": name} for name, number in reversed(ids.items())],
        "images": [
            {"id": 10**12 + i, "file_name": name, "width": 200, "height": 100}
            for i, (name, *_) in enumerate(EXPECTED)
        ],
    }


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": ""},
        {"size": "<size><width>0</width><height>0</height></size>"},
        {"prologue": '\n<?xml version="1.0" encoding="utf-8"?>\r\n', "encoding": "utf-16"},
        {"prologue": '<?xml version="1.0" encoding="GB2312"?><!-- 标注 -->', "encoding": "gbk"},
        {"prologue": '<?xml version="1.0" encoding="ISO-8859-1"?><!-- é -->', "encoding": "latin-1"},
        {"more": "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"},
    ],
)
def test_voc_folders(folder, options):
    write_voc(folder, **options)
    assert summary(voc(folder)) == EXPECTED


def test_voc_sets_and_pairs_number_their_classes_alike(folder):
    write_voc(folder, more="<difficult>1</difficult>")
    image_set = write(folder / "ImageSets/Main/val.txt", "b -1\r\n\r\na b\r\n")
    for found in (voc(folder, "val"), voc(image_set)):
        assert (summary(found), found.classes) == (EXPECTED[1::-1], CLASSES)
        assert (found[1]["image_id"], found[1]["difficult"].tolist()) == ("a b", [True, True])
    pairs = write(folder / "t.txt", "".join(f"images\\{n} Annotations\\{n[:-4]}.xml\n" for n, *_ in EXPECTED))
    write(folder / "label_list.txt", "dog\ncat\ntraffic light\n")
    assert (summary(voc(pairs)), voc(pairs)[2]["labels"].tolist()) == (EXPECTED, [1])
    with pytest.raises(ValueError, match=r"a b.xml line 5: 'traffic light' is none of the classes"):
        voc(pairs, classes=["cat", "dog"])
    with pytest.raises(FileNotFoundError, match=r"no image set 'train', but \['val'\]"):
        voc(folder, "train")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '<!DOCTYPE a [<!ENTITY e SYSTEM "secret.txt">]>\n<annotation>&e;</annotation>',
            "line 1: uses the entity",
        ),
        (
            '<!DOCTYPE a [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>',
            "uses the entity 'a'",
        ),
        ("<annotation>\n<object>", "line 2: is no well-formed XML"),
        ("", "is empty"),
        ("<a>" * 200, "nested past the limit of 100"),
        (xml([[1, "x", 3, 4]], ["cat"]), "line 4: expected a number in <ymin>"),
        ("<svg/>", "expected VOC's <annotation>"),
    ],
    ids=range(7),
)
def test_bad_xml_is_explained(folder, content, message):
    write(folder / "Annotations/b.xml", content)
    with pytest.raises(ValueError, match=rf"b\.xml.*{message}"):
        voc(folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("indent", [None, 1])
def test_coco(folder, encoding, indent):
    document = coco_document()
    document["annotations"][0] |= {"iscrowd": 1, "category_id": "3"}
    file = write(folder / "a.json", json.dumps(document, indent=indent, ensure_ascii=False), encoding)
    found = coco(file, encoding="gbk" if encoding == "gbk" else None)
    assert (summary(found), found.classes, found.info["category_ids"]) == (EXPECTED, CLASSES, (3, 17, 90))
    assert (found[2]["image_id"], found[2]["crowd"].tolist()) == (10**12 + 2, [True])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 5}, "line 3: an annotation has image_id 5, which 'images' lacks"),
        ({"category_id": 0}, "category_id 0, which 'categories' lacks"),
        ({"bbox": [1, 2, 3]}, r"annotations\[0\] is malformed \(bbox must be four numbers"),
        ({"bbox": [1, 2, 3, float("nan")]}, "lies well outside"),
        ({"bbox": [60, 40, 200, 100]}, "line 3: the box 60, 40, 200, 100 .* lies well outside 小猫.jpg"),
    ],
)
def test_bad_coco_is_explained(folder, change, message):
    document = coco_document()
    document["annotations"][0] |= change
    with pytest.raises(ValueError, match=message):
        coco(write(folder / "a.json", json.dumps(document, indent=1)))


def test_json_that_is_cut_off_or_too_deep(folder):
    with pytest.raises(ValueError, match=r"cannot be read as JSON.*cut off"):
        coco(write(folder / "a.json", json.dumps(coco_document())[:-30]))
    with pytest.raises(ValueError, match="nested past the limit"):
        coco(write(folder / "a.json", '{"info": ' + "[" * 100_000))


def write_yolo(folder, row="{} {} {} {} {}\n"):
    for name, boxes, names in EXPECTED:
        shares = np.reshape(boxes, (-1, 4)) / (200, 100, 200, 100)
        rows = [
            row.format(CLASSES.index(n), (x + r) / 2, (y + b) / 2, r - x, b - y, x=x, y=y, r=r, b=b)
            for (x, y, r, b), n in zip(shares.round(6).tolist(), names, strict=True)
        ]
        if rows:
            write(folder / "labels" / f"{name[:-4]}.txt", "".join(rows))


@pytest.mark.parametrize(
    "row",
    [
        "{} {} {} {} {}\n",
        "{}.0\t{}\t{}\t{}\t{} 0.9\r\n\r\n",
        "{},{},{},{},{}\n",
        "{} {x} {y} {r} {y} {r} {b}\n",
    ],
)
def test_yolo(folder, row, caplog):
    write_yolo(folder, row)
    write(folder / "labels/gone.txt", "")
    listed = write(folder / "train.txt", "".join(f"./images/{name}\n" for name, *_ in EXPECTED))
    assert summary(yolo(folder)) == summary(yolo(folder / "images")) == summary(yolo(listed)) == EXPECTED
    assert "1 label file(s) have no image" in caplog.text
    write(folder / "data.yaml", "train: ../images\nnames: [cat, dog, traffic light]\n")
    assert (summary(yolo(folder)), yolo(folder).classes) == (EXPECTED, CLASSES)
    assert yolo(folder).info["unlabelled_images"] == 1


def test_an_edge_a_hair_outside_is_clipped_and_one_far_outside_is_refused(folder, caplog):
    write(folder / "labels/b.txt", "0 0.753 0.5 0.5 0.2\n0 0.5 0.5 0 0.2\n")
    found = yolo(folder)
    assert np.allclose(found[1]["boxes"], [[100.6, 40, 200, 60]])
    assert (found.info["boxes"], found.info["clipped_boxes"], found.info["empty_boxes"]) == (1, 1, 1)
    assert "clipped 1 and left out 1 empty of 2 boxes" in caplog.text
    write(folder / "labels/b.txt", "\n0 48.3 50 40 20\n")
    message = r"b\.txt line 2: the box 48.3, 50, 40, 20 .* lies well outside .* look like .* in pixels"
    with pytest.raises(ValueError, match=message):
        yolo(folder)
    dropped = yolo(folder, bad_boxes="drop")
    assert (len(dropped), dropped.info["bad_boxes"], dropped[1]["boxes"].shape) == (3, 1, (0, 4))


def test_wider(folder):
    text = "images/a b.jpg\n2\n10 20 40 40 2 0 0 1 0 0 \n5 5 -1 3 0 0 0 0 0 0 \nimages/b.png\n0\n" + "0 " * 10
    found = wider(write(folder / "gt.txt", text))
    assert summary(found) == [("a b.jpg", [[10, 20, 50, 60]], ["face"]), ("b.png", [], [])]
    assert (found[0]["blur"].tolist(), found[0]["difficult"].tolist(), found.info["empty_boxes"]) == (
        [2],
        [1],
        1,
    )
    with pytest.raises(ValueError, match=r"line 2: images/a b.jpg should have 3 faces, but 2 follow"):
        wider(write(folder / "gt.txt", text.replace("\n2\n", "\n3\n")))


def box_lines(row, empty="{p}", before=""):
    lines = [
        row.format(
            *box, p=f"images/{path}", n=name, i=CLASSES.index(name), w=box[2] - box[0], h=box[3] - box[1]
        )
        if box
        else empty.format(p=f"images/{path}")
        for path, boxes, names in EXPECTED
        for box, name in zip(boxes or [None], names or [None], strict=True)
    ]
    return before + "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (box_lines("{p}\t{i}\t{},{},{},{}"), {}),
        (box_lines("{p}\t{n}\t[{}, {}, {}, {}]"), {}),
        (box_lines("{p} {n} {} {} {} {}"), {}),
        (box_lines("{p} {i} {} {} {} {}"), {}),
        (box_lines('"{p}","{n}","{},{},{},{}"'), {}),
        (box_lines("{p};{i};{},0;{},0;{},0;{},0"), {}),
        (box_lines("{p}\t{},{},{},{}\t{i}"), {}),
        (box_lines("{p},{},{},{},{},{n}", "{p},,,,,"), {}),
        (box_lines("{p} {},{},{},{},{i}"), {"label": "last"}),
        (box_lines("{p}\t{i}\t{},{},{w},{h}"), {"boxes": "xywh"}),
        (box_lines("{p}\t{i}\t{},{},{},{}", before="Faces\npath\tlabel\tbox\n"), {}),
        (
            box_lines(
                "{p},200,100,{n},{},{},{},{}", before="filename,width,height,class,xmin,ymin,xmax,ymax\n"
            ),
            {},
        ),
        (box_lines("{n};{},0;{};{w};{h};{p}", ";;;;;{p}", "label;x;y;w;h;image\n"), {}),
        ("images/a b.jpg 1 10,20,50,60 2 100,5,180,95\nimages/b.png\nimages/小猫.jpg 0 60,40,200,100", {}),
    ],
    ids=range(14),
)
def test_box_lists(folder, text, options):
    assert summary(box_list(write(folder / "boxes.txt", text), **options)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (box_lines("{p}\t{i}\t{},{},{w},{h}"), {}, r'line 2: .* ends before it starts.* pass boxes="xywh"'),
        (box_lines("{p}\t{i}\t{},{},{},{}"), {"boxes": "xywh"}, r'lies well outside.* pass boxes="xyxy"'),
        (box_lines("{p}\t{i}\t{2},{3},{0},{1}"), {}, "line 1: .* ends before it starts"),
        ("images/b.png\t1\t0.1,0.2,0.5,0.6", {}, 'pass boxes="xyxy", normalized=True'),
        (box_lines("{p} {},{},{},{},{i}"), {}, 'pass label="last" or "first"'),
        ("images/b.png\t1\t1,2,3,4\nimages/b.png\t1\t1,2,3,4,5", {}, "line 2: expected a path, then a label"),
    ],
    ids=range(6),
)
def test_boxes_in_another_form_are_diagnosed(folder, text, options, message):
    with pytest.raises(ValueError, match=message):
        box_list(write(folder / "boxes.txt", text), **options)


def test_boxes_that_are_meant_to_stick_out_can_be_clipped(folder):
    found = box_list(write(folder / "boxes.txt", "images/b.png\t1\t-50,10,40,160"), bad_boxes="clip")
    assert found[0]["boxes"].tolist() == [[0, 10, 40, 100]]


def test_boxes_that_fit_only_the_upright_image_are_taken_as_drawn_on_it(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(folder / "turned.jpg", photo(100, 200), exif=exif)
    found = box_list(write(folder / "boxes.txt", "turned.jpg\t1\t10,120,60,190"))
    assert found.map(vision.Load())[0]["boxes"].tolist() == [[10, 120, 60, 190]]


def test_sources_join_and_a_missing_image_is_named_at_its_place(folder):
    write_voc(folder)
    listed = box_list(write(folder / "boxes.txt", "images/b.png\t1\t1,2,30,40\ngone.jpg\t1\t1,2,30,40"))
    pipeline = hr.concat(voc(folder), listed).map(vision.Load(vision.Letterbox(32))).batch(4)
    batches = iter(hr.Loader(pipeline))
    assert next(batches)["labels"].tolist() == [[1, 2], [-1, -1], [0, -1], [1, -1]]
    with pytest.raises(FileNotFoundError) as caught:
        next(batches)
    assert "boxes.txt line 2" in notes(caught.value)


def test_ids_of_different_kinds_share_a_batch(folder):
    write_voc(folder)
    joined = hr.concat(voc(folder)[:1], coco(write(folder / "a.json", json.dumps(coco_document())))[:1])
    assert joined.batch(2)[0]["image_id"] == ["a b", str(10**12)]


def counts(found):
    return len(found), found.info["boxes"] + found.info["empty_boxes"], found.info["empty_boxes"]


def test_public_sets_have_their_counts_and_load(real_data):
    sets = real_data / "detection"
    cells, objects = voc(sets / "voc_bccd"), yolo(sets / "yolo_coco")
    assert (counts(cells), len(cells.classes), len(voc(sets / "voc_bccd", "test"))) == ((364, 4888, 2), 3, 72)
    assert (counts(objects), objects.info["clipped_boxes"], len(objects.classes)) == ((24, 156, 0), 10, 80)
    assert len(yolo(sets / "yolo_coco", labels="labels_polygon", classes=())) == 24
    lists = sets / "wider_face/wider_face_split"
    faces, some = wider(lists / "wider_face_val_bbx_gt.txt"), wider(lists / "val_subset_bbx_gt.txt")
    assert (counts(faces), counts(some)) == ((3226, 39708, 11), (25, 398, 0))
    assert 585 - 11 <= sum(record["invalid"].sum() for record in faces) <= 585
    assert min(len(r["boxes"]) for r in wider(lists / "train_excerpt_zero_faces_bbx_gt.txt")) == 0
    for found in (cells[:20], objects, some, coco(sets / "coco_tiny/annotations/instances_train2017.json")):
        batches = hr.Loader(found.map(vision.Load(vision.Letterbox(64))).batch(8))
        assert sum(batch["boxes_lengths"].sum() for batch in batches) == sum(len(r["boxes"]) for r in found)


@pytest.mark.parametrize("name", ["instances_train2017", "instances_val2017", "person_keypoints_train2017"])
def test_coco_agrees_with_pycocotools(real_data, name):
    file = real_data / f"detection/coco_tiny/annotations/{name}.json"
    ours, theirs = coco(file), COCO(file)
    assert [record["image_id"] for record in ours] == list(theirs.imgs)
    assert ours.classes == tuple(theirs.cats[number]["name"] for number in sorted(theirs.cats))
    for record in ours:
        expected = theirs.imgToAnns[record["image_id"]]
        boxes = np.reshape([a["bbox"] for a in expected], (-1, 4))
        assert np.allclose(
            record["boxes"], np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), atol=0.011
        )
        assert [ours.info["category_ids"][i] for i in record["labels"]] == [
            a["category_id"] for a in expected
        ]
        assert record["crowd"].tolist() == [a["iscrowd"] for a in expected]
    if name == "instances_train2017":
        assert (counts(ours), sum(record["crowd"].sum() for record in ours)) == ((50, 470, 0), 5)


def test_the_public_list_of_pairs(real_data, tmp_path):
    shutil.copytree(real_data / "lists/paddledet_roadsign", tmp_path, dirs_exist_ok=True)
    for line in (tmp_path / "valid.txt").read_text().splitlines():
        write(tmp_path / line.split()[1], xml([[1, 2, 3, 4]], ["crosswalk"]))
    found = voc(tmp_path / "valid.txt")
    assert found[0]["path"].endswith("images/road218.png") and found[0]["labels"].tolist() == [1]
    assert len(found) == len((tmp_path / "valid.txt").read_text().splitlines())
