"""Where key points and their mirror partners come from."""

import numpy as np
import pytest
from box_sets import coco_lines, image, thing, write, xml

from headrace.sources import coco, voc, yolo


@pytest.fixture(autouse=True)
def beside_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image("a.jpg")


def with_names(names, points=None, **more):
    points = [[20, 30, 2] * len(names)] if points is None else points
    category = {"id": 1, "name": "cat", "keypoints": names, **more}
    return coco(coco_lines("a.json", [{"keypoints": p} for p in points], [category]), keypoints=True)


def test_coco_points_are_as_written_and_unlabelled_without_any():
    nan = float("nan")
    cats = with_names(
        ["head", "tail"], [[20.5, 30, 2, -3, 4, 1], [], [nan, nan, 0, 1, 2, 2]], skeleton=[[1, 2]]
    )
    points = cats[0]["keypoints"]
    assert points.dtype == np.float32
    assert points.tolist() == [[[20.5, 30, 2], [-3, 4, 1]], [[0, 0, 0]] * 2, [[0, 0, 0], [1, 2, 2]]]
    assert cats.info["keypoint_names"] == ("head", "tail") and cats.info["skeleton"] == ((0, 1),)


@pytest.mark.parametrize(
    "pair",
    [
        "left_eye right_eye",
        "LEye REye",
        "L_Eye R_Eye",
        "eye.l eye.r",
        "leye reye",
        "upperLeft upperRight",
        "左眼 右眼",
    ],
)
def test_sides_are_known_in_any_spelling(pair):
    left, right = pair.split()
    order = with_names([left, "lip", right, "rump"])[0]["flip_order"]
    assert order.tolist() == [2, 1, 0, 3] and order.dtype == np.int64


@pytest.mark.parametrize("names", ["1 2 3", "head tail", "left_eye right_eye left_ear", "l_a r_a r_a"])
def test_names_that_do_not_tell_give_no_order(names):
    assert "flip_order" not in with_names(names.split())[0]


def test_categories_with_fewer_points_are_padded():
    categories = [
        {"id": 1, "keypoints": ["l_eye", "r_eye", "nose"]},
        {"id": 2, "keypoints": ["left", "right"]},
    ]
    entries = [{"category_id": 2, "keypoints": [1, 2, 2, 3, 4, 2]}]
    record = coco(coco_lines("a.json", entries, categories), keypoints=True)[0]
    assert record["keypoints"][0, :, 2].tolist() == [2, 2, 0] and record["flip_order"].tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([1, 2, 2], "has 1 key points, but its category has 2"),
        ([1, 2], "no triples"),
        ([1, 2, 0.9] * 2, "0.9"),
    ],
)
def test_malformed_points_are_named_by_their_line(points, message):
    with pytest.raises(ValueError, match=f"a.json line 3: .*{message}"):
        with_names(["a", "b"], [[1, 2, 2] * 2, points])


def pose_set(rows, settings):
    image("images/train/a.jpg")
    write("labels/train/a.txt", "".join(f"0 0.5 0.5 0.5 0.5 {row}\n" for row in rows))
    return write("data.yaml", f"train: images/train\nnames: [cat]\n{settings}")


def test_yolo_points_of_three_numbers_and_of_two():
    file = pose_set(["0.5 0.25 1 0 0 0", ""], "kpt_shape: [2, 3]\nflip_idx: [1, 0]")
    record = yolo(file, keypoints=True)[0]
    assert record["keypoints"].tolist() == [[[100, 25, 1], [0, 0, 0]], [[0, 0, 0]] * 2]
    assert record["flip_order"].tolist() == [1, 0] and "flip_order" not in yolo(file)[0]
    record = yolo(pose_set(["0.5 0.25 -1 -1 0 0"], "kpt_shape: [3, 2]"), keypoints=True)[0]
    assert (
        record["keypoints"].tolist() == [[[100, 25, 2], [0, 0, 0], [0, 0, 0]]] and "flip_order" not in record
    )
    assert yolo(file, keypoints=True, flip_idx=(2, 1, 0))[0]["flip_order"].tolist() == [2, 1, 0]


def test_yolo_refuses_what_its_files_lack():
    with pytest.raises(ValueError, match=r"data.yaml: flip_idx must have each of the numbers 0 to 1 once"):
        yolo(pose_set(["0.5 0.25 1 0 0 0"], "kpt_shape: [2, 3]\nflip_idx: [1, 1]"), keypoints=True)
    with pytest.raises(ValueError, match="no polygons, but key points"):
        yolo("data.yaml", masks=True)
    with pytest.raises(ValueError, match="show no key points"):
        yolo(pose_set([""], ""), keypoints=True)


def test_voc_points_are_numbered_alike_in_all_image_sets():
    left = "<keypoints><left_eye><x>12</x><y>22</y><visible>0</visible></left_eye></keypoints>"
    right = "<point><name>right_eye</name><x>30</x><y>22.5</y></point>"
    for name, points in (("a", left), ("b", right)):
        image(f"voc/JPEGImages/{name}.jpg")
        xml(f"voc/Annotations/{name}.xml", thing(box=[1, 1, 1, 1], more=right), thing(more=points))
    write("voc/ImageSets/Main/val.txt", "b\n")
    assert voc("voc", keypoints=True)[0]["keypoints"].tolist() == [[[12, 22, 1], [0, 0, 0]]]
    (record,) = voc("voc", "val", keypoints=True)
    assert record["keypoints"].tolist() == [[[0, 0, 0], [30, 22.5, 2]]] and record["flip_order"].tolist() == [
        1,
        0,
    ]
    xml("voc/Annotations/b.xml", thing())
    with pytest.raises(ValueError, match="none of its objects has points"):
        voc("voc", "val", keypoints=True)
