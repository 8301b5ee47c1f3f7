"""Faulty masks and key points."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from box_sets import BOX, coco_lines, ids_file, image, runs, thing, write, xml
from PIL import Image
from support import photo, save
from typer.testing import CliRunner

import headrace as hr
from headrace.cli import app

OUTLINE = [10, 20, 40, 20, 40, 60, 10, 60]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(*arguments):
    return CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)


def found(*arguments):
    """Each finding's line and kind."""
    result = check(*arguments, "--json")
    assert result.exit_code < 2, result.stderr
    return sorted(
        (finding["line"] or 0, finding["kind"]) for finding in json.loads(result.stdout)["findings"]
    )


def listed(*masks):
    for number in range(len(masks)):
        save(f"{number}.jpg", photo(100, 200, number))
    return write("train.txt", "".join(f"{number}.jpg {mask}\n" for number, mask in enumerate(masks)))


def test_every_fault_of_a_mask_list_is_found_and_can_be_left_out():
    write("labels.txt", "background\nroad\n")
    ids = ids_file("good.png", (1, BOX), (255, [0, 0, 5, 5]), palette=True)
    ids_file("deep.png", (1, BOX), dtype=np.uint16)
    ids_file("small.png", size=(50, 100))
    ids_file("lossy.jpg", (1, BOX))
    ids_file("other.png", (7, BOX))
    save("colour.png", np.dstack([ids, ids, 0 * ids]))
    Path("cut.png").write_bytes(Path("other.png").read_bytes()[:-40])
    masks = "good.png deep.png gone.png cut.png small.png lossy.jpg colour.png other.png"
    kinds = ["missing mask", "unreadable mask", "mask size", "lossy mask", "colour mask", "unknown id"]
    assert found(listed(*masks.split()), "--write-clean", "clean.txt") == list(enumerate(kinds, 3))
    assert len(hr.sources.mask_list("clean.txt")) == 2 and found("clean.txt") == []
    assert "part of the input" in check("train.txt", "--report", "good.png").stderr
    assert "lists of images and their masks" in check(".").stderr


def test_a_mask_is_judged_as_load_reads_it():
    ids = ids_file("plain.tif", (1, BOX))
    save("grey.png", np.dstack([ids] * 3))
    save("lossy.tif", np.dstack([ids] * 3), compression="jpeg")
    assert found(listed("plain.tif", "grey.png", "lossy.tif")) == [(3, "lossy mask")]


def test_masks_of_black_and_white_are_pointed_out():
    ids_file("white.png", (255, BOX))
    assert found(listed("white.png")) == [(0, "binary masks")]


def test_coco_masks_and_points_are_checked_unless_turned_off():
    image("a.jpg")
    good = {"segmentation": [OUTLINE], "keypoints": [20, 30, 2, 190, 90, 0]}
    faults = [
        ({"image_id": 9}, "bad record"),
        ({"segmentation": [OUTLINE[:-1]]}, "bad mask"),
        ({"segmentation": {"size": [100, 200], "counts": [1, 2]}}, "bad mask"),
        ({"segmentation": runs(BOX, (90, 90))}, "mask size"),
        ({"segmentation": [OUTLINE, [11, 21, 12, 22]]}, "degenerate polygon"),
        ({"segmentation": [[10, 20, 25, 40, 40, 60]]}, "degenerate polygon"),
        ({"segmentation": []}, "empty mask"),
        ({"segmentation": runs([100, 20, 140, 60])}, "misplaced mask"),
        ({"segmentation": [[0.1, 0.2, 0.4, 0.2, 0.4, 0.6]]}, "misplaced mask"),
        ({"keypoints": [20, 30, 2]}, "bad key points"),
        ({"keypoints": [20, 30, 2, 190, 90, 2]}, "outside key point"),
    ]
    coco_lines("a.json", [good, good | {"segmentation": runs(BOX)}, *(good | fault for fault, _ in faults)])
    assert found("a.json") == [(line, kind) for line, (_, kind) in enumerate(faults, 4)]
    assert found("a.json", "-o", "masks=false", "-o", "keypoints=false") == [(4, "bad record")]


def test_a_clean_pose_list_keeps_its_mirror_partners():
    for number, visibility in enumerate((2, 5)):
        save(f"images/train/{number}.jpg", photo(100, 200, number))
        write(f"labels/train/{number}.txt", f"0 0.5 0.5 0.5 0.5 0.5 0.5 {visibility} 0 0 0\n")
    write("data.yaml", "train: images/train\nnames: [cat]\nkpt_shape: [2, 3]\nflip_idx: [1, 0]")
    result = check("data.yaml", "--write-clean", "clean.txt")
    assert "1.txt line 1" in result.stdout and "bad key points" in result.stdout
    (record,) = eval(result.stdout.rpartition("Open it with ")[2], {"hr": hr})
    assert record["flip_order"].tolist() == [1, 0]


def test_voc_instances_are_compared_with_their_boxes():
    image("voc/JPEGImages/a.jpg")
    xml("voc/Annotations/a.xml", *["\n" + thing()] * 3)
    ids_file(
        "voc/SegmentationObject/a.png", (1, BOX), (2, [100, 0, 150, 50]), (9, [0, 0, 4, 4]), palette=True
    )
    assert found("voc") == [(0, "stray mask"), (3, "misplaced mask"), (4, "empty mask")]
    write("voc/ImageSets/Segmentation/val.txt", "a\n")
    assert found("voc", "--split", "val") == [(1, "stray mask"), (3, "misplaced mask"), (4, "empty mask")]


def test_a_voc_folder_without_boxes_is_checked_for_its_masks():
    image("voc/JPEGImages/a.jpg")
    ids_file("voc/SegmentationClass/a.png", (1, BOX), size=(70, 70))
    assert found("voc") == [(0, "mask size")]


def test_the_report_draws_masks_and_still_shows_an_image_whose_mask_is_faulty():
    ids_file("good.png", (1, [0, 0, 100, 100]))
    listed("gone.png", "good.png")
    save("1.jpg", np.zeros((100, 200, 3), np.uint8))
    check("train.txt", "--report", "report.html")
    _, drawn = re.findall('jpeg;base64,([^"]+)', Path("report.html").read_text())
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(drawn))))
    assert pixels[20, 20].max() > 80 and pixels[20, 200].max() < 10
