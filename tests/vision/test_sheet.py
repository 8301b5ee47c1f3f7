import numpy as np
import pytest
from PIL import Image
from support import largest_difference, photo, save

import headrace as hr
from headrace.vision import Flip, Load, Normalize, Targets, Views, show

PIXELS = photo(64, 64)


def tile(sheet, column=0):
    return np.asarray(sheet)[6:70, 6 + 70 * column : 70 + 70 * column]


@pytest.mark.parametrize("last", [(), (Normalize(),), (Normalize(0.5, 0.5, bgr=True),)])
def test_the_sheet_shows_the_augmented_pixels_batched_or_not(tmp_path, last):
    samples = hr.Pipeline([{"image": PIXELS, "label": 3}] * 5).map(Load(Flip(1), *last))
    sheet = show(samples, tmp_path / "sheet.png", count=4, size=64)
    assert largest_difference(tile(sheet, 1), PIXELS[:, ::-1]) == 0
    assert (
        largest_difference(Image.open(tmp_path / "sheet.png"), show(samples.batch(3), count=4, size=64)) == 0
    )
    assert sheet._repr_png_().startswith(b"\x89PNG")


def test_boxes_are_drawn_and_padding_is_not(tmp_path):
    path = save(tmp_path / "a.png", np.zeros((64, 64, 3), np.uint8))
    boxes = np.float32([[10, 20, 40, 50]])
    records = hr.Pipeline([{"path": path, "boxes": boxes}, {"path": path, "boxes": boxes[:0]}])
    for sheet in (show(records, size=64), show(hr.Loader(records.map(Load()).batch(2), to="torch"), size=64)):
        rows, columns = np.nonzero(tile(sheet).any(axis=2))
        assert (columns.min(), rows.min(), columns.max(), rows.max()) == (10, 20, 40, 50)
        assert not tile(sheet, 1).any()


@pytest.mark.parametrize("label", range(8))
def test_a_name_is_black_on_a_light_tag_even_at_the_edge_of_a_dark_picture(label):
    record = {"image": PIXELS // 8, "boxes": np.float32([[58, 0, 64, 30]]), "labels": np.array([label + 100])}
    tag = np.asarray(Image.fromarray(tile(show(hr.Pipeline([record]), size=64))).convert("L"))[:14, 42:]
    assert np.median(tag) > 125 and (tag[0] > 125).all() and (tag < 60).sum() > 15


def test_what_has_no_image_is_explained():
    with pytest.raises(ValueError, match=r"needs samples with an 'image', but these have \['text'\]"):
        show(hr.Pipeline([{"text": "a"}]))


BLACK = np.zeros((64, 64, 3), np.uint8)
SQUARE = np.pad(np.ones((30, 30), np.uint8), ((30, 4), (10, 24)))


def drawn(*items):
    """As from a loader, of which nothing is known."""
    return np.asarray(show(list(items), size=64))


def test_a_mask_tints_its_classes_and_hatches_what_is_ignored():
    mask = SQUARE * 3
    mask[:8] = 255
    pixels = tile(drawn({"image": BLACK, "mask": mask}))
    assert (pixels.any(axis=2) == (mask > 0)).all() and set(pixels[:8].ravel()) == {90, 235}
    with pytest.raises(ValueError, match=r"'mask' has the shape \(8, 64\)"):
        drawn({"image": BLACK, "mask": mask[:8]})


def test_instance_masks_and_labelled_points_are_drawn_without_padding():
    points = np.float32([[[50, 10, 2], [58, 10, 2], [50, 20, 0]], [[5, 5, 2]] * 3])
    sample = {"image": BLACK, "masks": np.stack([SQUARE, 1 - SQUARE]), "keypoints": points}
    batch = {name: value[None] for name, value in sample.items()}
    pixels = tile(drawn(batch | {"boxes_lengths": np.array([1]), "flip_order": np.array([[1, 0, 2]])}))
    assert (pixels[15:].any(axis=2) == SQUARE[15:]).all() and not pixels[5, 5].any()
    assert pixels[10, 50].any() and pixels[10, 58].any() and (pixels[10, 50] != pixels[10, 58]).any()


def test_each_view_is_a_tile_batched_or_not():
    sheet = drawn({"image": (PIXELS, BLACK[:32, :32] + 9)})
    assert largest_difference(tile(sheet), PIXELS) == 0 and (tile(sheet, 1) == 9).all()
    assert (drawn({"image": (PIXELS[None], BLACK[None, :32, :32] + 9)}) == sheet).all()


def test_images_with_a_list_of_targets_look_like_their_samples():
    targets = [{"boxes": np.float32([[10, 30, 40, 60]]), "labels": np.array([2]), "masks": SQUARE[None]}] * 2
    expected = drawn(*({"image": PIXELS} | target for target in targets))
    planes = PIXELS.transpose(2, 0, 1)
    assert (drawn(([planes] * 2, targets)) == expected).all() and (tile(expected) != PIXELS).any()
    assert (drawn((np.stack([planes] * 2), targets)) == expected).all()


def test_a_soft_label_is_shown_as_its_largest_classes():
    soft = np.float32([0.01, 0.28, 0.01, 0.7])
    sheets = [show([{"image": BLACK, "label": label}]) for label in (soft, "3 70%, 1 28%", "3 70%")]
    assert largest_difference(sheets[0], sheets[1]) == 0 < largest_difference(sheets[0], sheets[2])


@pytest.mark.parametrize("bands", [1, 2, 4, 13])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_any_bands_and_depth_are_stretched(bands, dtype):
    image = np.repeat(SQUARE[..., None].astype(dtype) * 3000 + 500, bands, axis=2)
    for layout in (image, image.transpose(2, 0, 1)):
        assert (tile(drawn({"image": layout}))[..., 0] == SQUARE * 255).all()


def test_labels_that_count_from_one_keep_their_names(tmp_path):
    save(tmp_path / "a.png", BLACK)
    (tmp_path / "list").write_text("a.png\tcat\t10,30,40,60\n")
    cats = hr.sources.box_list(tmp_path / "list").map(Load())
    plain, shifted = (tile(show(p, size=64)) for p in (cats, cats.batch(1, collate=Targets())))
    assert (plain.any(axis=2) == shifted.any(axis=2)).all()  # the tags are as wide


def test_the_views_of_a_load_are_shown_without_their_normalisation():
    views = Load(Views([Normalize()], [Flip(1), Normalize()]))
    sheet = show(hr.Pipeline([{"image": PIXELS}]).map(views).batch(1), size=64)
    assert largest_difference(tile(sheet), PIXELS) == largest_difference(tile(sheet, 1), PIXELS[:, ::-1]) == 0
