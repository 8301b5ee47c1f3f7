"""Masks and key points in the forms that users have them, and where they are ambiguous."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

import headrace as hr
from headrace import vision as v

IMAGE = np.zeros((20, 30, 3), np.uint8)
IDS = np.zeros((20, 30), np.uint8)
IDS[2:6, 3:12] = 7


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "mask", [png(IDS), {"bytes": png(IDS), "path": None}, IDS.tolist(), Image.fromarray(IDS)], ids=type
)
def test_a_mask_follows_in_any_form(mask):
    assert (v.Load(v.Flip(1))({"image": IMAGE, "mask": mask})["mask"] == IDS[:, ::-1]).all()


def test_a_bitmap_in_lists_is_no_polygon():
    record = {"image": IMAGE, "boxes": [[3, 2, 12, 6]], "masks": [(IDS > 0).astype(int).tolist()]}
    assert (v.Load(v.Flip(1))(record)["masks"][0] == (IDS > 0)[:, ::-1]).all()


def test_none_is_no_annotation():
    found = v.Load(v.Flip(1))({"image": IMAGE, "boxes": [[3, 2, 12, 6]], "masks": None, "keypoints": None})
    assert found["boxes"].tolist() == [[18, 2, 27, 6]] and found["masks"] is None


@pytest.mark.parametrize(
    "shapes", [{"keypoints": [[[0.2, 0.3, 2]]]}, {"masks": [[[0.1, 0.1, 0.5, 0.1, 0.5, 0.6]]]}]
)
def test_shares_of_the_image_are_refused(shapes):
    with pytest.raises(ValueError, match="must be pixels"):
        v.Load(v.Flip())({"image": IMAGE, "boxes": [[3, 2, 12, 6]], **shapes})


@pytest.mark.parametrize("mask", [np.uint8(IDS > 0) * 255, np.where(IDS, 255, 300).astype(np.uint16)])
def test_padding_never_becomes_a_class(mask):
    record, crop = {"image": IMAGE, "mask": mask}, v.CenterCrop(40, pad=True)
    with pytest.raises(ValueError, match="mask_fill="):
        v.Load(crop)(record)
    with pytest.raises(ValueError, match="mask_fill="):
        v.PadImages(32)([record])
    assert (v.Load(crop, mask_fill=0)(record)["mask"] == 255).sum() == 36
    assert (v.PadImages(32, mask_fill=0)([record])["mask"] == 255).sum() == 36
    assert (v.Load(v.Flip(1))(record)["mask"] == mask[:, ::-1]).all()


def test_a_mask_file_is_decoded_within_the_budget(tmp_path):
    Image.new("RGB", (3000, 3000)).save(tmp_path / "photo.jpg")
    Image.new("RGB", (3000, 3000)).save(tmp_path / "ids.png")
    record = {"path": str(tmp_path / "photo.jpg"), "mask": str(tmp_path / "ids.png")}
    with pytest.raises(hr.BudgetError):
        list(hr.Loader(hr.Pipeline([record]).map(v.Load(v.RandomCrop(32))).batch(1), memory="100MiB"))


def test_key_points_go_back_to_their_own_sides():
    points = np.float32([[[4, 5, 2], [20, 9, 2], [11, 3, 1]]])
    record = {"image": IMAGE, "boxes": [[3, 2, 22, 12]], "keypoints": points}
    loaded = hr.Pipeline([record] * 2).map(v.Load(v.Resize(40), v.Flip(1), flip_order=[1, 0, 2]))
    for sample in (loaded[0], loaded.batch(2)[0], loaded.batch(2, collate=v.Targets())[0][1][0]):
        assert np.allclose(v.to_original(sample["keypoints"], sample, "keypoints"), points)
    with pytest.raises(ValueError, match="flip_order"):
        v.to_original(points, v.Load(v.Flip(1), invertible=True)(IMAGE), "keypoints")


def test_a_background_image_keeps_its_partners_fields():
    empty = {"image": IMAGE, "boxes": []}
    full = {"image": IMAGE, "boxes": [[3, 2, 12, 6]], "labels": [3], "masks": [IDS > 0]}
    found = v.Load(v.Mosaic(30))([empty, full, full, full])
    assert (
        found["labels"].tolist() == [3] * len(found["boxes"])
        and len(found["masks"]) == len(found["boxes"]) > 0
    )
    with pytest.raises(KeyError, match="some have 'labels'"):
        v.Load(v.Mosaic(30))([{"image": IMAGE, "boxes": [[3, 2, 12, 6]]}, full, full, full])


def test_the_weights_of_two_blends_multiply():
    blend, record = v.Load(v.Blend()), {"image": IMAGE, "boxes": [[3, 2, 12, 6]]}
    weights = blend([blend([record] * 2), blend([record] * 2)])["box_weights"]
    assert len(weights) == 4 and weights.sum() == pytest.approx(1)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_annotations_on_a_turned_tiffs_stored_pixels_follow(tmp_path, orientation):
    pixels, path = IDS[..., None].repeat(3, 2), str(tmp_path / "turned.tif")
    tifffile.imwrite(path, pixels, extratags=[(274, "H", 1, orientation)])
    found = v.Load(upright_boxes=False)({"path": path, "mask": IDS, "boxes": [[3, 2, 12, 6]]})
    left, top, right, bottom = found["boxes"][0].astype(int)
    assert (found["mask"] == found["image"][..., 0]).all() and found["mask"][
        top:bottom, left:right
    ].sum() == IDS.sum()
    assert (v.Load(exif=False)(path)["image"] == pixels).all()


@pytest.mark.parametrize(
    ("values", "how"),
    [
        (np.float32(IDS) / 9, {"byteorder": ">", "compression": "zlib"}),
        (np.dstack([IDS * 9] * 3 + [IDS + 20]), {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (IDS, {"photometric": "miniswhite"}),
    ],
)
def test_kept_values_are_the_stored_ones(tmp_path, values, how):
    tifffile.imwrite(path := tmp_path / "values.tif", values, **how)
    assert (v.Load(channels="keep")(path)["image"] == values.reshape(20, 30, -1)).all()


def test_bands_are_found_first_or_last():
    def padded(shape, **how):
        return v.PadImages(8, **how)([{"image": np.zeros(shape, np.float32)}])["image"].shape[1:]

    assert padded((9, 9, 100)) == (16, 16, 100) and padded((13, 20, 20)) == (13, 24, 24)
    assert padded((3, 50, 5)) == (3, 56, 8) and padded((7, 9, 11), layout="HWC") == (8, 16, 11)
    with pytest.raises(ValueError, match="layout="):
        padded((7, 9, 11))
    assert v.Targets()([{"image": np.zeros((16, 24, 2), np.float32), "boxes": []}])[0][0].shape == (2, 16, 24)


@pytest.mark.parametrize("shape", [(9, 9, 200), (3, 20, 20)])
def test_cutmix_swaps_every_band(shape):
    records = [{"image": np.full(shape, label, np.uint8), "label": label} for label in (0, 1)]
    for batch in hr.Pipeline(records * 8).batch(2).map(v.Mix(2, mixup=0)):
        assert not np.ptp(batch["image"], axis=1 if shape[0] == 3 else 3).any()


def test_mix_refuses_masks():
    with pytest.raises(ValueError, match="'mask' cannot follow"):
        v.Mix(2)(
            {"image": np.zeros((2, 3, 8, 8), np.float32), "label": np.arange(2), "mask": np.zeros((2, 8, 8))}
        )
