"""Box files that could be read in more than one way."""

import json
from pathlib import Path

import pytest
from support import photo, save

from headrace.sources import box_list, coco, yolo

BOX = [10, 20, 40, 60]


@pytest.fixture(autouse=True)
def beside_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("a.jpg", photo(100, 200))


def write(name, text):
    Path(name).write_text(text)
    return name


def boxes(record):
    return record["boxes"].round(3).tolist()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,name,xmin,ymin,xmax,ymax", "a.jpg,cat,10,20,40,60"),
        ("name,image,xmin,ymin,xmax,ymax", "cat,a.jpg,10,20,40,60"),
        ("image,xmin,ymin,xmax,ymax,species", "a.jpg,10,20,40,60,cat"),
        ("path,label,y0,x0,y1,x1", "a.jpg,cat,20,10,60,40"),
        ("path,label,x1,y1,x2,y2,width,height", "a.jpg,cat,10,20,40,60,30,40"),
        ("file,width,height,class,x,y,box_width,box_height", "a.jpg,200,100,cat,10,20,30,40"),
        (
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
            "cat,10,20,30,40,a.jpg,200,100",
        ),
    ],
)
def test_a_header_settles_the_columns(header, row):
    found = box_list(write("list", f"{header}\n{row}\n"))
    assert (found.classes, boxes(found[0])) == (("cat",), [BOX])
    assert found[0]["original_size"].tolist() == [100, 200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,x,y,dx,dy\na.jpg,cat,1,2,3,4", "names only some of a box's coordinates"),
        ("path,label,x1,y1,x2,y2,x3,y3\na.jpg,cat,1,2,3,4,5,6", "leaves open which columns"),
        ("path,label,width,height,x,y,my_width,my_height\na.jpg,cat,9,9,1,2,3,4", "leaves open"),
        ("path,breed,x,y,w,h\na.jpg,pug,1,2,3,4", "has 'breed'.* pass label=\"none\""),
        ("a.jpg\t0\t1,2,30,40\na.jpg\t3\t10,20,30", "line 2: expected a path, then a label"),
        ("a.jpg cat 1 2 30 40\na.jpg 3 10 20 30", "line 2: expected a path, then a label"),
        ("a.jpg 1 2 3 4\na.jpg 1 2 3 4\na.jpg 1 2 3 4 5", "line 3: .* with no label"),
    ],
)
def test_a_list_that_would_be_misread_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        box_list(write("list", text))


def test_boxes_without_labels():
    plain = box_list(write("list", "a.jpg\t10,20,40,60"))[0]
    named = box_list(write("list", "path,source,x,y,w,h\na.jpg,web,10,20,30,40"), label="none")[0]
    assert [(boxes(r), r["labels"].tolist()) for r in (plain, named)] == [([BOX], [0])] * 2


@pytest.mark.parametrize("points", [".1 .3 2 " * 17, ".1 .3 1 .15 .5 1", "0 0 0 " * 2])
def test_key_points_with_visibility_show_in_the_rows(points):
    write("a.txt", f"0 .125 .4 .15 .4 {points}\n")
    assert boxes(yolo(".")[0]) == [BOX]


def test_key_points_without_it_need_their_shape():
    write("a.txt", f"0 .125 .4 .15 .4 {'.1 .3 .15 .5 ' * 6}\n" * 2)
    with pytest.raises(ValueError, match=r"Pass kpt_shape=\(12, 2\)"):
        yolo(".")
    assert boxes(yolo(".", kpt_shape=())[0])[0] == [20, 30, 30, 50]
    assert boxes(yolo(write("data.yaml", "train: .\nkpt_shape: [12, 2]"))[0]) == [BOX] * 2
    with pytest.raises(ValueError, match=r"line 1: .* and 17 key points of 3"):
        yolo(".", kpt_shape=(17, 3))


def test_a_polygon_that_resembles_key_points_is_read_like_the_others():
    write("a.txt", "0 .05 .2 .2 .2 .2 .6 .05 .6\n0 .5 .5 .6 .5 .9 .6 1 .7 .8 1\n0 .05 .2 .2 .2 .2 .6\n")
    assert boxes(yolo(".")[0]) == [BOX, [100, 50, 200, 100], BOX]


def test_cvat_lists_and_missing_images():
    write("a.txt", "0 .125 .4 .15 .4")
    assert boxes(yolo(write("list", "data/a.jpg"))[0]) == [BOX]
    with pytest.raises(ValueError, match=r"none of its images exists. .*data.gone\.jpg"):
        yolo(write("list", "data/gone.jpg"))


def test_a_coco_annotation_without_a_box_can_be_dropped():
    annotations = [{"image_id": 1, "category_id": 1, "bbox": box} for box in ([], [10, 20, 30, 40])]
    parts = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1}]}
    found = coco(write("a.json", json.dumps(parts | {"annotations": annotations})), bad_boxes="drop")
    assert (boxes(found[0]), found.info["empty_boxes"]) == ([BOX], 1)
