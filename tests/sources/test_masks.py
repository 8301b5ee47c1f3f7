"""Where masks come from."""

import json
import pickle
import shutil

import numpy as np
import pytest
from box_sets import BOX, boxes, coco_lines, ids_file, image, runs, thing, write, xml

import headrace as hr
from headrace.sources import coco, mask_list, voc, yolo
from headrace.vision import Load
from headrace.vision.targets.runs import counts_of, extent_of, pixels_of

TRIANGLE = [10.01, 20.5, 40.37, 20, 25, 60]


@pytest.fixture(autouse=True)
def beside_an_image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image("a.jpg")


def polygons(record):
    return [[polygon.tolist() for polygon in mask] for mask in record["masks"]]


def test_coco_gives_polygons_and_both_kinds_of_runs_and_only_when_asked():
    text = {"size": [100, 200], "counts": "Pac0"}
    shapes = [[TRIANGLE, [-3, 0, 1 / 3, 0, 9, 101]], runs(BOX), text]
    file = coco_lines("a.json", [{"segmentation": s, "iscrowd": int(s is shapes[1])} for s in shapes])
    record = coco(file, masks=True)[0]
    outline, crowd, compressed = record["masks"]
    assert [polygon.tolist() for polygon in outline] == shapes[0] and outline[0].dtype == np.float64
    assert crowd["counts"].tolist() == shapes[1]["counts"] and crowd["size"] == [100, 200]
    assert compressed == text and record["crowd"].tolist() == [False, True, False]
    assert set(record) - set(coco(file)[0]) == {"masks"}


@pytest.mark.parametrize(
    "form", [TRIANGLE, np.reshape(TRIANGLE, (3, 2)).tolist(), [list(map(str, TRIANGLE))]]
)
def test_polygons_as_converters_write_them(form):
    assert polygons(coco(coco_lines("a.json", [{"segmentation": form}]), masks=True)[0]) == [[TRIANGLE]]


def test_polygons_stay_exact_and_take_a_quarter_of_the_room():
    random = np.random.default_rng(0)
    written = [[random.uniform(0, 100, 400).round(2).tolist()] for _ in range(200)]
    plain = coco(coco_lines("a.json", [{"segmentation": mask} for mask in written]), masks=True)
    assert polygons(plain[0]) == written and len(pickle.dumps(plain)) < 3 * 400 * 200
    written = [[random.uniform(-5, 700, 5000).round(digits).tolist()] for digits in (0, 2, 6, 17, 2)]
    assert (
        polygons(coco(coco_lines("a.json", [{"segmentation": m} for m in written]), masks=True)[0]) == written
    )


def test_masks_and_points_stay_with_their_boxes_whatever_is_left_out():
    def entry(x, **more):
        shapes = {"segmentation": [[x, 0, x + 5, 0, x, 5]], "keypoints": [x, 1, 2]}
        return {"bbox": [x, 0, 5, 5], **shapes, **more}

    entries = [entry(1, image_id=2), entry(2, bbox=[2, 0, 0, 0]), entry(3), entry(900), entry(197)]
    entries += [
        entry(6, segmentation=[[1, 2, 3]]),
        entry(7, image_id=2),
        entry(8, keypoints=[1, 1, 7]),
        entry(9),
    ]
    with open(coco_lines("a.json", entries)) as file:
        document = json.load(file)
    document["images"].append(document["images"][0] | {"id": 2})
    write("a.json", json.dumps(document))
    kept = coco("a.json", masks=True, keypoints=True, bad_boxes="drop", classes=["dog", "cat"])
    for record, xs in zip(hr.concat(kept, kept[1:]), ([3, 197, 9], [1, 7], [1, 7]), strict=True):
        assert record["boxes"][:, 0].tolist() == record["keypoints"][:, 0, 0].tolist() == xs
        assert [mask[0][0] for mask in record["masks"]] == xs
    assert (kept.info["boxes"], kept.info["bad_boxes"], kept.info["empty_boxes"]) == (5, 3, 1)


def test_wrong_size_scales_all_of_them():
    shapes = [{"segmentation": [TRIANGLE], "keypoints": [20, 40, 2]}, {"segmentation": runs(BOX, (400, 400))}]
    file = coco_lines("a.json", shapes, size=(400, 400))
    record = coco(file, masks=True, keypoints=True, wrong_size="scale")[0]
    assert record["masks"][0][0].tolist() == (np.array(TRIANGLE) * [0.5, 0.25, 0.5, 0.25, 0.5, 0.25]).tolist()
    assert record["masks"][1]["counts"].tolist() == runs([5, 5, 20, 15])["counts"]
    assert boxes(record)[1] == [5, 5, 20, 15] and record["keypoints"][0].tolist() == [[10, 10, 2]]
    with pytest.raises(ValueError, match=r"line 3: .* mask is 400x400, but the image is 200x100"):
        coco(file, masks=True, wrong_size="ignore")


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([[1, 2, 3, 4, 5, 6, 7]], "7 numbers"),
        ([[1, 2, 3, 4, 5, float("nan")]], "not a number"),
        ([[1, 2, 3, 4, 5, None]], "not a number"),
        ("polygon", "must be a list of polygons"),
        ({"counts": [5]}, "lacks 'size'"),
        ({"size": [100, 200], "counts": [5, 5]}, "add up to 10 pixels, but 200x100 has 20,000"),
        ({"size": [100, 200], "counts": [20001, -1]}, "negative"),
        ({"size": [100, 200], "counts": "b'Pac0'"}, "compressed form"),
        ({"size": [200, 100], "counts": [20000]}, r"\[height, width\]"),
    ],
)
def test_a_malformed_mask_is_named_by_its_line(shape, message):
    file = coco_lines("a.json", [{"segmentation": [TRIANGLE]}, {"segmentation": shape}])
    with pytest.raises(ValueError, match=f'a.json line 3: .*{message}.*bad_boxes="drop"'):
        coco(file, masks=True)
    assert len(coco(file)[0]["boxes"]) == 2


def test_what_has_no_mask_is_counted_and_a_set_without_any_is_refused(caplog):
    some = coco(coco_lines("a.json", [{"segmentation": [[1, 2, 3, 4], TRIANGLE]}, {}]), masks=True)
    assert polygons(some[0]) == [[TRIANGLE], []] and "empty mask, as at a.json line 3" in caplog.text
    assert (some.info["degenerate_polygons"], some.info["empty_masks"]) == (1, 1)
    with pytest.raises(ValueError, match="none of its annotations has 'segmentation'"):
        coco(coco_lines("a.json", [{"segmentation": []}]), masks=True)


def test_runs_are_read_as_pycocotools_writes_them():
    tools, random = pytest.importorskip("pycocotools.mask"), np.random.default_rng(0)
    for share in (0.0002, 0.01, 0.5, 1):
        pixels = random.random((130, 170)) < share
        encoded = tools.encode(np.asfortranarray(pixels, np.uint8))
        counts, (x, y, width, height) = counts_of(encoded["counts"].decode()), tools.toBbox(encoded)
        assert (pixels_of(counts, pixels.shape) == pixels).all()
        assert extent_of(counts, 130) == (x, y, x + width, y + height)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_real_masks_equal_those_of_pycocotools(real_data):
    file = real_data / "detection/coco_tiny/annotations/instances_train2017.json"
    theirs = pytest.importorskip("pycocotools.coco").COCO(file)
    compared = 0
    for sample in coco(file, masks=True).map(Load()):
        annotations = [a for a in theirs.imgToAnns[sample["image_id"]] if min(a["bbox"][2:]) > 0]
        for mask, annotation in zip(sample["masks"], annotations, strict=True):
            assert np.array_equal(mask, theirs.annToMask(annotation)), annotation["id"]
            compared += 1
    assert compared > 100


def test_yolo_polygons_are_in_pixels_and_unclipped():
    image("images/a.jpg")
    write("labels/a.txt", "0 0.1 0.1 0.1 0.1 0.1 0.1\n1 0.5 0.5 0.2 0.2\n0 0.25 0.5 1.0078125 0.5 0.5 0.75\n")
    record = yolo("images", masks=True)[0]
    assert polygons(record) == [[], [[50, 50, 201.5625, 50, 100, 75]]] and record["labels"].tolist() == [1, 0]
    write("labels/a.txt", "1 0.5 0.5 0.2 0.2\n")
    with pytest.raises(ValueError, match="no polygons, but only boxes"):
        yolo("images", masks=True)


@pytest.fixture
def voc_set():
    for name in "abc":
        image(f"voc/JPEGImages/{name}.jpg")
        xml(f"voc/Annotations/{name}.xml", thing(box=[5, 5, 5, 5]), thing("dog"))
    for name in "ab":
        ids_file(f"voc/SegmentationClass/{name}.png", (2, BOX), palette=True)
        ids_file(f"voc/SegmentationObject/{name}.png", (2, BOX), palette=True)
    write("voc/ImageSets/Main/train.txt", "a\nb\nc\n")
    write("voc/ImageSets/Segmentation/train.txt", "b\n")


def test_voc_ids_are_the_places_of_its_objects(voc_set, tmp_path):
    for path, split in (("voc", "train"), ("voc/ImageSets/Segmentation/train.txt", None)):
        (record,) = voc(path, split, masks=True)
        assert record["mask"] == str(tmp_path / "voc/SegmentationClass/b.png")
        assert record["masks"] == [{"path": str(tmp_path / "voc/SegmentationObject/b.png"), "id": 2}]
    assert len(voc("voc", "train")) == 3 and "mask" not in voc("voc")[0]


def test_voc_images_without_masks_are_counted_in_a_folder_and_refused_in_a_set(voc_set):
    whole = voc("voc", masks=True)
    assert len(whole) == 2 and whole.info["unmasked_images"] == 1
    with pytest.raises(ValueError, match=r"train.txt line 3: there is no file .*SegmentationClass/c.png"):
        voc("voc/ImageSets/Main/train.txt", masks=True)


def test_voc_gives_the_masks_that_it_has(voc_set):
    shutil.rmtree("voc/SegmentationObject")
    assert {"mask", "masks", "boxes"} & set(voc("voc", masks=True)[0]) == {"mask", "boxes"}
    shutil.move("voc/Annotations", "elsewhere")
    assert [set(record) for record in voc("voc", "train", masks=True)] == [{"path", "mask"}]
    shutil.move("elsewhere", "voc/Annotations")
    shutil.rmtree("voc/SegmentationClass")
    with pytest.raises(ValueError, match="has no SegmentationClass or SegmentationObject"):
        voc("voc", masks=True)


@pytest.mark.parametrize(
    "text",
    [
        "my images/a b.jpg masks/a b.png\nb.jpg b.png\n",
        "\ufeffmy images\\a b.jpg\tmasks\\a b.png\r\n\r\nb.jpg\tb.png\r\n",
        'Roads\nimage;label\n"my images/a b.jpg";"masks/a b.png"\nb.jpg;b.png\n',
        "split,mask_path,image_path\ntrain,masks/a b.png,my images/a b.jpg\nval,b.png,b.jpg\n",
    ],
)
def test_mask_lists_in_any_dialect(text):
    first, second = mask_list(write("train.txt", text), "/data")
    assert first == {"path": "/data/my images/a b.jpg", "mask": "/data/masks/a b.png"}
    assert second == {"path": "/data/b.jpg", "mask": "/data/b.png"}


@pytest.mark.parametrize(
    ("line", "message"),
    [("b.jpg", "without masks"), ("b.jpg 3", "image_list"), ("b.jpg c.jpg b.png", "columns=")],
)
def test_a_line_that_is_no_pair_is_refused(line, message):
    with pytest.raises(
        ValueError, match=f"train.txt line 2: expected an image's path and its mask's.*{message}"
    ):
        mask_list(write("train.txt", f"a.jpg a.png\n{line}\n"))


def test_a_mask_list_has_the_classes_beside_it():
    write("labels.txt", "__ignore__\n_background_\nroad\n")
    assert mask_list(write("train.txt", "a.jpg a.png\n")).classes == ("_background_", "road")
    assert mask_list(write("labels.txt", "a.jpg a.png\n")).classes == ()
