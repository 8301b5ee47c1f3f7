"""Masks, boxes and key points stay on the paint through any chain of ops."""

import random

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask
from scipy.ndimage import binary_dilation, binary_erosion
from support import save

import headrace as hr
from headrace import vision as v

# Each label has its colour. An object's left half is brighter than its right.
COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255]])


def painted(rng, form):
    height, width = rng.randint(90, 130), rng.randint(150, 200)
    image, mask = np.zeros((height, width, 3), np.uint8), np.full((height, width), 9, np.uint8)
    record = {"image": image, "mask": mask, "boxes": [], "labels": [0, 1, 2], "masks": [], "keypoints": []}
    for label in range(3):
        left, top = label * width // 3 + rng.randint(2, 6), rng.randint(2, 40)
        right, bottom, middle = left + 40, top + rng.randint(30, 45), left + 20
        image[top:bottom, left:right], image[top:bottom, middle:right] = COLOURS[label], COLOURS[label] * 0.6
        mask[top:bottom, left:right] = label
        runs = coco_mask.encode(np.asfortranarray(mask == label, np.uint8))
        forms = [[[left, top, right, top, right, bottom, left, bottom]], runs, mask == label]
        record["boxes"].append([left, top, right, bottom])
        record["masks"].append(forms[form])
        record["keypoints"].append(
            [[left + 10, top + 15, 2], [right - 10, top + 15, 2], [middle - 8, bottom - 9, 1]]
        )
    return record | {"keypoints": np.float32(record["keypoints"]), "flip_order": np.array([1, 0, 2])}


def random_chain(rng):
    keeping_scale = [
        lambda: v.Flip(vertical=rng.random() < 0.3),
        lambda: v.Rotate(40),
        lambda: v.RandomCrop(rng.randint(90, 220), pad=True),
        lambda: v.CenterCrop(rng.randint(90, 220), pad=True),
        lambda: v.Expand(1.5, 1, fill=0),
        lambda: v.IoUCrop(scale=(0.7, 1)),
        lambda: v.Affine(
            170, 0.2, (0.8, 1.3), rng.choice([0, 30]), rng.choice([0, 10]), fill=0, min_visible=0, min_side=0
        ),
    ]
    resizing = [
        lambda: v.Resize((rng.randint(110, 200), rng.randint(150, 250))),
        lambda: v.RandomResizedCrop(180, (0.5, 1)),
        lambda: v.ScaleJitter(200, (0.8, 1.5)),
        lambda: v.Letterbox(210, fill=0),
        lambda: v.Mosaic(190, fill=0),
        lambda: v.Mosaic(190, fill=0),
    ]
    ops = [rng.choice(keeping_scale)() for _ in range(rng.randint(1, 3))]
    ops.insert(rng.randint(0, len(ops)), rng.choice(resizing)())
    return ops


def near(region):
    return binary_dilation(region, iterations=3)


def core(region):
    return binary_erosion(region, iterations=3)


@pytest.mark.usefixtures("either_kernels")
def test_random_chains():
    rng, points = random.Random(0), 0
    for round in range(70):
        ops, records = random_chain(rng), [painted(rng, round % 3) for _ in range(3)]
        sample = hr.Pipeline(records).map(v.Load(*ops))[round % 3]
        names, image = [type(op).__name__ for op in ops], sample["image"]
        for label in range(3):
            paint, own = image[..., label] > 76, sample["labels"] == label
            for mask in (sample["mask"] == label, sample["masks"][own].any(axis=0)):
                assert not (mask & ~near(paint)).any(axis=None) or not core(mask & ~paint).any(), names
            assert not (core(paint) & (sample["mask"] != label)).any(), names
            assert "IoUCrop" in names or not (core(paint) & ~sample["masks"][own].any(axis=0)).any(), names
        assert set(np.unique(sample["mask"])) <= {0, 1, 2, 9, 255}
        for box, label, mask, keypoints in zip(
            *(sample[n] for n in ("boxes", "labels", "masks", "keypoints")), strict=True
        ):
            if len(found := np.argwhere(mask)[:, ::-1] + 0.5):
                slack = np.concatenate([found.min(axis=0) - box[:2], box[2:] - found.max(axis=0)])
                assert slack.min() > -1.5 and (slack.max() < 2 or {"Rotate", "Affine"} & set(names)), names
            seen = [
                core(mask)[min(int(y), len(mask) - 1), min(int(x), mask.shape[1] - 1)]
                for x, y, _ in keypoints
            ]
            if all(seen) and keypoints[:, 2].all():
                levels = [int(image[int(y), int(x), label]) for x, y, _ in keypoints]
                (ax, ay), (bx, by) = keypoints[1:, :2] - keypoints[0, :2]
                # Seen from the third point, the first is always on the left, whichever half it has come from.
                assert ax * by - ay * bx > 0 and np.allclose(
                    [*sorted(levels[:2]), levels[2]], [153, 255, 255], atol=8
                )
                assert keypoints[:, 2].tolist() == [2, 2, 1]
                points += 1
            assert (
                all(
                    near(mask)[min(int(y), len(mask) - 1), min(int(x), mask.shape[1] - 1)]
                    for x, y, shown in keypoints
                    if shown
                )
                or not mask.any()
            )
    assert points > 100


@pytest.mark.usefixtures("either_kernels")
def test_polygons_and_runs_are_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(100):
        polygons = [
            rng.uniform(-9, 60, 2 * rng.integers(3, 9)).round(rng.integers(3)).tolist() for _ in range(2)
        ]
        runs = coco_mask.merge(coco_mask.frPyObjects(polygons, 41, 53))
        found = v.Load()({"image": np.zeros((41, 53, 3), np.uint8), "masks": [polygons, runs]})["masks"]
        assert (found == coco_mask.decode(runs)).all()


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("is_upright", [False, True])
def test_exif(tmp_path, orientation, is_upright):
    record, exif = painted(random.Random(0), 0), Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / "a.png", record["image"], exif=exif)
    upright = np.asarray(
        ImageOps.exif_transpose(Image.open(save(tmp_path / "m.png", record["mask"], exif=exif)))
    )
    given = {"path": path, "mask": upright if is_upright else record["mask"]}
    if orientation < 5:
        with pytest.raises(ValueError, match="its mask may belong to either view"):
            v.Load()(given)
    assert np.array_equal(
        v.Load(upright_boxes=is_upright if orientation < 5 else None)(given)["mask"], upright
    )
    assert np.array_equal(v.Load()({"path": path, "mask": str(tmp_path / "m.png")})["mask"], upright)
    assert np.array_equal(v.Load(exif=False)(path)["image"], record["image"])


def test_palette_and_16_bit_masks_keep_their_ids(tmp_path):
    ids, image = np.arange(48).reshape(6, 8), np.zeros((6, 8, 3), np.uint8)
    palette = Image.fromarray(ids.astype(np.uint8))
    palette.putpalette(np.random.default_rng(0).bytes(768))
    for mask, expected in ((palette, ids), (np.uint16(1000 * ids), 1000 * ids)):
        sample = v.Load(v.Resize(12), v.Flip(1))({"image": image, "mask": save(tmp_path / "m.png", mask)})
        assert np.array_equal(sample["mask"][::2, ::-2], expected)
    with pytest.raises(ValueError, match="has colours"):
        v.Load()({"image": image, "mask": save(tmp_path / "m.png", palette.convert("RGB"))})
    with pytest.raises(ValueError, match=r"has shape \(8, 6\), but its image has \(6, 8\)"):
        v.Load()({"image": image, "mask": ids.T})
    assert v.Load(v.Flip(1))({"image": image, "mask": np.arange(5)})["mask"].tolist() == [0, 1, 2, 3, 4]


def test_mirrored_key_points_need_their_order():
    record = {"image": np.zeros((6, 8, 3), np.uint8), "keypoints": [[1, 2, 2], [5, 3, 1]]}
    with pytest.raises(ValueError, match="flip_order"):
        v.Load(v.Flip(1))(record)
    assert v.Load(v.Flip(1), flip_order=[1, 0])(record)["keypoints"].tolist() == [[3, 3, 1], [7, 2, 2]]


def test_the_way_back_through_two_loads_and_a_cache(tmp_path):
    record = painted(random.Random(1), 2)
    first = hr.Pipeline([record] * 2).map(v.Load(v.Resize(260))).cache(tmp_path)
    batch = first.map(v.Load(v.Flip(1), v.Letterbox(500))).batch(2)[0]
    assert np.allclose(v.to_original(batch["keypoints"], batch, "keypoints"), record["keypoints"], atol=1e-3)
    assert (v.to_original(batch["mask"], batch, "mask")[1] == record["mask"]).all()
    assert (v.to_original(batch["masks"], batch, "masks")[0] == record["masks"]).all()


def test_affine_leaves_out_boxes_that_it_ruins():
    boxes = [[0, 0, 30, 30], [0, 40, 21.9, 90], [50, 50, 51.5, 90], [30, 30, 60, 60]]
    record = {"image": np.zeros((100, 100, 3), np.uint8), "boxes": boxes, "labels": [0, 1, 2, 3]}
    assert v.Load(v.Affine(100, (-0.2, -0.2), (1, 1)))(record)["labels"].tolist() == [0, 3]
