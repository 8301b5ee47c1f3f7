"""Boxes follow pixels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from support import MiB, largest_difference, measures_memory, photo, run_script, save

import headrace as hr
from headrace.vision import (
    CenterCrop,
    ColorJitter,
    Expand,
    Flip,
    IoUCrop,
    Letterbox,
    Load,
    Normalize,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
    to_original,
)

BOXES = np.float32([[10, 20, 70, 60], [90, 10, 150, 50], [60, 75, 140, 110]])
SSD = ColorJitter.ssd(), Expand(), IoUCrop(), Resize((300, 300)), Flip(), Normalize(0.5, 0.5, bgr=True)


def painted(boxes=BOXES, size=(120, 160)):
    """Box i is filled with channel i."""
    image = np.zeros((*size, 3), np.uint8)
    for channel, (left, top, right, bottom) in enumerate(boxes.astype(int)):
        image[top:bottom, left:right, channel] = 255
    return {"image": image, "boxes": boxes, "labels": np.arange(len(boxes))}


def extent(paint):
    rows, columns = np.nonzero(paint)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def loaded(record, *ops, count=1, **options):
    return list(hr.Pipeline([record] * count).map(Load(*ops, **options)))


sides = st.integers(40, 200)
chains = st.lists(
    st.one_of(
        st.builds(lambda *size: [Resize(size)], sides, sides),
        st.builds(lambda side: [Resize(side + 30), RandomCrop(side)], sides),
        st.builds(lambda side: [Resize(side + 9), CenterCrop(side)], sides),
        st.builds(lambda side: [RandomResizedCrop(side, scale=(0.4, 1))], sides),
        st.builds(lambda *size: [Letterbox(size, fill=0)], sides, sides),
        st.sampled_from([[Flip()], [Flip(vertical=True)], [Rotate(40)], [Expand(2, 1, 0)], [IoUCrop()]]),
        st.sampled_from([[ColorJitter(brightness=(0.9, 1))], [np.copy]]),
    ),
    max_size=4,
)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(chains, st.integers(0, 5))
def test_the_paint_stays_inside_its_box(chain, position):
    ops = [op for group in chain for op in group]
    sample = hr.Pipeline([painted()] * 6).map(Load(*ops))[position]
    height, width = sample["image"].shape[:2]
    assert ((sample["boxes"] >= 0) & (sample["boxes"] <= (width, height, width, height))).all()
    # Every resample blurs an edge by up to a pixel, and later ones may enlarge that.
    slack = 1.5 + max(np.abs(np.linalg.inv(sample["to_original"][:, :2])).max(), 1) * len(chain) / 2
    for channel in range(3):
        paint = sample["image"][..., channel] > 140
        if channel not in sample["labels"]:
            assert paint.sum() <= slack * max(height, width) or any(isinstance(op, IoUCrop) for op in ops)
            continue
        (box,) = sample["boxes"][sample["labels"] == channel]
        if paint.any():
            assert (extent(paint)[:2] >= box[:2] - slack).all() and (
                extent(paint)[2:] <= box[2:] + slack
            ).all()
        if not any(isinstance(op, Rotate) for op in ops) and (box[2:] - box[:2]).min() > 2 * slack:
            assert np.abs(extent(paint) - box).max() <= slack


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_leaves_boxes_on_their_objects(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / f"a.{suffix}", painted()["image"], exif=exif, quality=98, subsampling=0)
    record = {"path": path, "boxes": BOXES, "labels": [0, 1, 2], "upright_boxes": False}
    (upright,) = loaded(record)
    for sample in (upright, *loaded(record, Flip(), Letterbox(90, fill=0), Expand(2, fill=0), count=4)):
        for channel, box in enumerate(sample["boxes"]):
            assert np.abs(extent(sample["image"][..., channel] > 128) - box).max() <= 1
        assert np.allclose(to_original(sample["boxes"], sample), BOXES, atol=1e-3)
    drawn_upright = {"path": path, "boxes": upright["boxes"]}
    assert np.array_equal(loaded(drawn_upright, upright_boxes=True)[0]["boxes"], upright["boxes"])
    if orientation > 4:  # the annotation's size shows it
        assert np.array_equal(
            loaded(drawn_upright | {"original_size": (160, 120)})[0]["boxes"], upright["boxes"]
        )


def test_a_canvas_equals_one_that_is_really_made():
    record = {"image": photo(90, 120), "boxes": BOXES[:1]}
    before = RandomCrop((70, 100)), Flip(), Expand(3, 1, (10, 200, 30)), Flip(vertical=True), RandomCrop(60)
    after = Expand(2, 1, 7), RandomCrop(50), Flip()
    for count in range(1, 4):
        composed = loaded(record, *before, *after[:count], count=12)
        stepwise = loaded(
            record, *[step for op in (*before, *after[:count]) for step in (op, np.copy)], count=12
        )
        for ours, theirs in zip(composed, stepwise, strict=True):
            assert largest_difference(ours["image"], theirs["image"]) == 0
            assert np.array_equal(ours["boxes"], theirs["boxes"])


def test_letterbox_keeps_the_shape_and_can_be_undone_without_boxes():
    image = photo(100, 200)
    batch = hr.Pipeline([{"image": image}] * 2).map(Load(Letterbox(64))).batch(2)[0]
    assert (batch["image"][:, :16] == 114).all() and (batch["image"][:, 48:] == 114).all()
    expected = Image.fromarray(image).resize((64, 32), Image.Resampling.BILINEAR)
    assert largest_difference(batch["image"][0, 16:48], expected) <= 1
    assert np.allclose(to_original([[[16, 24, 32, 64]]] * 2, batch), [[[50, 25, 100, 100]]] * 2)
    with pytest.raises(ValueError, match=r"expected boxes of shape \(2, N, 4\)"):
        to_original([[16, 24, 32, 64]], batch)
    with pytest.raises(KeyError, match="invertible=True"):
        to_original(BOXES, Load()({"image": image}))


def test_two_loads_map_back_to_the_first_image():
    sample = Load(Flip(1), Resize(30))(Load(Letterbox(77))(painted()))
    assert np.allclose(to_original(sample["boxes"], sample), BOXES, atol=1e-3)


def test_iou_crop_meets_its_threshold_and_always_keeps_a_box():
    record = painted(np.float32([[30, 20, 130, 100]]))
    sizes = set()
    for sample in loaded(record, IoUCrop([0.7]), count=40):
        height, width = sample["image"].shape[:2]
        shared = np.prod(sample["boxes"][0, 2:] - sample["boxes"][0, :2])
        assert shared / (height * width + 8000 - shared) >= 0.7 or (height, width) == (120, 160)
        sizes.add((height, width))
    assert len(sizes) > 15
    corner = painted(np.float32([[0, 0, 2, 2]]))
    assert all(len(sample["boxes"]) == 1 for sample in loaded(corner, *SSD, count=100))


def test_ssd_jitter_changes_most_pictures_but_never_the_canvas():
    record = {"image": photo(60, 80)}
    samples = loaded(record, ColorJitter.ssd(), Letterbox(80, fill=(1, 2, 3)), count=160)
    assert all((sample["image"][:10] == (1, 2, 3)).all() for sample in samples)
    untouched = sum(np.array_equal(sample["image"][10:70], record["image"]) for sample in samples)
    assert 3 <= untouched <= 22  # one in 16


def test_fields_follow_their_boxes_and_batches_pad_them():
    record = painted() | {"names": ["a", "b", "c"], "points": np.arange(6).reshape(3, 2), "shape": (1, 2, 3)}
    own = ["names", "points"]
    crop = Load(CenterCrop((20, 100)), box_fields=own)
    cropped = crop(record)
    assert (cropped["labels"].tolist(), cropped["names"], cropped["points"].tolist()) == (
        [0],
        ["a"],
        [[0, 1]],
    )
    assert cropped["shape"] == (1, 2, 3)
    assert Load(CenterCrop((20, 100)), box_fields=["names"])(record)["points"].shape == (3, 2)
    empty = record | {"boxes": [], "labels": [], "names": [], "points": np.zeros((0, 2), int)}
    batch = hr.Pipeline([record, empty]).map(Load(Resize(12), box_fields=own)).batch(2)[0]
    assert batch["labels"].tolist() == [[0, 1, 2], [-1, -1, -1]] and batch["labels"].dtype == np.int64
    assert (batch["boxes"].shape, batch["boxes"].dtype, batch["points"].shape) == (
        (2, 3, 4),
        "float32",
        (2, 3, 2),
    )
    assert (batch["boxes_lengths"].tolist(), batch["names"]) == ([3, 0], [["a", "b", "c"], []])


@pytest.mark.parametrize("framework", ["paddle", "torch", "jax"])
def test_a_batch_without_any_box_reaches_the_framework(framework):
    pytest.importorskip(framework)
    record = painted(np.zeros((0, 4), np.float32))
    (batch,) = hr.Loader(hr.Pipeline([record] * 2).map(Load(*SSD)).batch(2), to=framework)
    assert (tuple(batch["boxes"].shape), tuple(batch["labels"].shape)) == ((2, 0, 4), (2, 0))
    assert to_original(batch["boxes"], batch).shape == (2, 0, 4)


@pytest.mark.parametrize(
    ("change", "ops", "message"),
    [
        ({"boxes": [[70, 20, 10, 60]] * 3}, (), r"box 0, .* is reversed .* not \(x, y, width, height\)"),
        ({"boxes": [[170, 20, 190, 60]] * 3}, (), "lies outside the image of 160x120"),
        ({"boxes": [1, 2, 3, 4]}, (), r"shape \(N, 4\)"),
        ({"boxes": [[1, 2, 3, np.nan]] * 3}, (), "NaN"),
        ({"boxes": [[0.1, 0.2, 0.5, 1]] * 3}, (), "not shares of the image"),
        ({"labels": [1]}, (), "'labels' must have one entry for each of the record's 3 boxes"),
        ({}, (lambda image: image[1:],), "boxes cannot follow a function"),
    ],
)
def test_boxes_that_cannot_be_followed_are_explained(change, ops, message):
    with pytest.raises(ValueError, match=message):
        Load(*ops)(painted() | change)


def scene():
    noise = np.random.default_rng(3).integers(0, 256, (12, 16, 3), np.uint8)
    return painted() | {
        "image": np.array(Image.fromarray(noise).resize((160, 120), Image.Resampling.BICUBIC))
    }


def mirror_in_place(image):
    image[:] = image[:, ::-1].copy()
    return image


def erase(image):
    image[30:80, 20:90] = 0
    return image


@pytest.mark.parametrize(
    "function",
    [
        np.flipud,
        mirror_in_place,
        lambda image: np.pad(image, ((0, 0), (25, 0), (0, 0)))[:, :160],
        lambda image: Image.fromarray(image).rotate(15),
    ],
)
def test_a_function_that_moves_pixels_is_refused_even_where_samples_are_dropped(function):
    with pytest.raises(ValueError, match="moved the image's pixels"):
        list(hr.Loader(hr.Pipeline([scene()] * 3).map(Load(function)), on_error="drop"))
    assert Load(function)({"image": scene()["image"]})["image"].shape == (120, 160, 3)


@pytest.mark.parametrize("record", [scene(), painted()], ids=["busy", "plain"])
@pytest.mark.parametrize(
    "function",
    [
        np.invert,
        np.zeros_like,
        erase,
        lambda image: image + np.uint8(100),
        lambda image: image[..., ::-1],
        lambda image: Image.fromarray(image).filter(ImageFilter.GaussianBlur(9)),
    ],
)
def test_a_function_that_leaves_them_in_place_keeps_the_boxes(record, function):
    assert np.array_equal(Load(function)(record)["boxes"], BOXES)


@measures_memory
def test_ssd_on_large_photos_stays_small_and_flat(tmp_path):
    save(tmp_path / "a.jpg", Image.fromarray(photo(300, 400)).resize((4000, 3000)), quality=50)
    (tmp_path / "faces.list").write_text("a.jpg\t1\t900,700,1900,2000\n")
    script = """
    from headrace.vision import *
    faces = hr.concat(*[hr.sources.box_list("faces.list")] * 160)
    ops = ColorJitter.ssd(), Expand(), IoUCrop(), Resize((300, 300)), Flip()
    ssd = Load(*ops, Normalize(0.5, 0.5, bgr=True))
    with hr.Loader(faces.map(ssd).batch(16), memory="256MiB") as loader:
        counts = [count for batch in loader for count in batch["boxes_lengths"].tolist()]
    # Steps that need pixels get no more of them than the resize can use.
    steps = Load(ColorJitter(0.3), Expand(4, 1), Rotate(5), Resize((300, 300)))
    list(hr.Loader(faces[:8].map(steps), memory="24MiB"))
    answer(counts=counts, peak=peak())
    """
    result = run_script(tmp_path, script)
    assert result["counts"] == [1] * 160
    assert result["peak"] < 384 * MiB
