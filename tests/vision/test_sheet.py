import numpy as np
import pytest
from PIL import Image
from support import largest_difference, photo, save

import headrace as hr
from headrace.vision import Flip, Load, Normalize, show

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
