"""Composed geometry gives what Pillow gives one op after another."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from support import largest_difference, photo, save

import headrace as hr
from headrace.vision import (
    CenterCrop,
    ColorJitter,
    Flip,
    Load,
    Normalize,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
)
from headrace.vision.render.kernels import _native
from headrace.vision.render.kernels.types import ADJUST, COPY, FILL, RESAMPLE, Levels, Span

PIXELS = photo(150, 211)
IMAGE = Image.fromarray(PIXELS)
sides = st.integers(1, 130)
examples = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def apply(*ops, image=PIXELS):
    return Load(*ops)({"image": image})["image"]


def many(count, *ops, image=PIXELS):
    return [sample["image"] for sample in hr.Pipeline([{"image": image}] * count).map(Load(*ops))]


@examples
@given(sides, sides, sides, sides)
def test_resizing_noise_is_within_one_level_of_pillow(height, width, new_height, new_width):
    noise = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    expected = Image.fromarray(noise).resize((new_width, new_height), Image.Resampling.BILINEAR)
    assert largest_difference(apply(Resize((new_height, new_width)), image=noise), expected) <= 1


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize("size", [(64, 64), (37, 300), (301, 95)])
@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_each_filter_is_pillows(name, size):
    found = apply(Resize(size, filter=name)).astype(int)
    difference = np.abs(found - IMAGE.resize(size[::-1], Image.Resampling[name.upper()]))
    if name == "nearest":  # a centre exactly on a boundary may fall either way
        assert (difference > 0).mean() < 0.04
    else:
        assert difference.max() <= 1


@examples
@given(st.data(), sides, sides, sides, sides, st.integers(0, 3), st.booleans())
def test_vector_and_plain_kernels_agree_exactly(data, height, width, new_height, new_width, filter, floats):
    def span(length):
        low = data.draw(st.integers(0, length - 1))
        high = data.draw(st.integers(low + 1, length))
        return Span(low + 0.25, high - low - 0.5, low, high, data.draw(st.booleans()))

    noise = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    y, x, results = span(height), span(width), []
    levels = Levels((0.1, 0.2, 0.3), (1, 2, 3), True) if floats else None
    for vector in (False, True):
        _native.use_vectors(vector)
        out, adjusted = np.zeros((3, new_height, new_width), "f4"), noise.copy()
        whole = 1, 0, height, width, 3 * width
        calls = [
            (
                RESAMPLE,
                None,
                (0, 0, new_height, new_width, 3 * new_width),
                (*y, *x, filter, *(levels.numbers if floats else ())),
            ),
            (ADJUST, None, whole, (filter, 0.3)),
        ]
        _native.run(calls, [out, adjusted], noise, (0, 0))
        results.append((out.tobytes(), adjusted.tobytes()))
    assert results[0] == results[1]


def test_the_native_kernels_refuse_what_would_read_out_of_bounds():
    def resample(span, region=(0, 0, 4, 4, 12), pixels=PIXELS):
        call = RESAMPLE, None, region, (*span, *whole, 1)
        _native.run([call], [np.empty((4, 4, 3), np.uint8)], pixels, (0, 0))

    whole = Span(0, 150, 0, 150, False)
    for span in (Span(0, 9, 0, 151, False), Span(0, 9, -1, 9, False), Span(float("nan"), 9, 0, 9, False)):
        with pytest.raises(ValueError, match="do not fit"):
            resample(span)
    with pytest.raises(ValueError, match="outside its array"):
        resample(whole, region=(0, 1, 4, 4, 12))
    with pytest.raises(ValueError, match="uint8 array"):
        resample(whole, pixels=PIXELS[..., :2].copy())


def test_a_calls_own_source_is_checked_and_can_never_be_written():
    source, out = PIXELS[:4, :4].copy(), np.zeros((4, 4, 3), np.uint8)
    source.flags.writeable = False
    copy = COPY, source, (0, 0, 4, 4, 12), (0, 0)
    _native.run([copy], [out], None, (0, 0))
    assert np.array_equal(out, source)
    with pytest.raises(ValueError, match="outside its array"):
        _native.run([copy, (FILL, None, (1, 0, 4, 4, 12), (0, 0, 0))], [out], None, (0, 0))
    with pytest.raises(ValueError, match="do not fit"):
        _native.run([(COPY, source[:3], *copy[2:])], [out], None, (0, 0))


@pytest.mark.usefixtures("either_kernels")
def test_chains_equal_pillow_step_by_step():
    bilinear = Image.Resampling.BILINEAR
    assert apply(Resize(100)).shape == (100, 140, 3)
    resized = IMAGE.resize((140, 100), bilinear)
    assert largest_difference(apply(Resize(100), CenterCrop(80)), resized.crop((30, 10, 110, 90))) <= 1
    cropped = IMAGE.crop((75, 50, 136, 100))
    assert largest_difference(apply(CenterCrop((50, 61))), cropped) == 0
    assert (
        largest_difference(apply(CenterCrop((50, 61)), Resize((20, 90))), cropped.resize((90, 20), bilinear))
        <= 1
    )
    turned = ImageOps.flip(ImageOps.mirror(IMAGE)).crop((86, 54, 126, 95))
    assert largest_difference(apply(Flip(1), Flip(1, vertical=True), CenterCrop((41, 40))), turned) == 0
    assert largest_difference(apply(Flip(0)), PIXELS) == 0


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize("degrees", [3, -30, 90])
def test_rotation_is_pillows(degrees):
    expected = IMAGE.rotate(degrees, Image.Resampling.BILINEAR).crop((66, 35, 146, 115))
    assert largest_difference(apply(Rotate((degrees, degrees)), CenterCrop(80)), expected) <= 1
    assert not apply(Rotate((degrees, degrees)))[0, 0].any()


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize("factor", [0.5, 1.4])
@pytest.mark.parametrize(
    ("name", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_colour_is_pillows(name, enhancer, factor):
    assert (
        largest_difference(apply(ColorJitter(**{name: (factor, factor)})), enhancer(IMAGE).enhance(factor))
        <= 1
    )


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize("turns", [-0.5, -0.1, 0.07, 1 / 3])
def test_hue_turns_round_the_hsv_wheel(turns):
    import colorsys

    colours = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
    colours[0, :3] = [[0, 0, 0], [9, 9, 9], [255, 0, 0]]
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in colours.reshape(-1, 3).tolist()]
    expected = np.reshape([colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in hsv], colours.shape)
    assert largest_difference(apply(ColorJitter(hue=(turns, turns)), image=colours), expected) <= 0.51


@pytest.mark.usefixtures("either_kernels")
def test_normalize():
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    found = apply(Normalize())
    assert found.dtype == np.float32
    assert largest_difference(found, ((PIXELS / 255 - mean) / std).transpose(2, 0, 1)) < 1e-5
    assert largest_difference(apply(Normalize(bgr=True)), found[::-1]) == 0
    assert largest_difference(apply(Normalize(0, 1)), PIXELS.transpose(2, 0, 1) / 255) < 1e-6


COORDINATES = np.dstack([*np.mgrid[:200, :250], np.zeros((200, 250))]).astype(np.uint8)


def test_random_crop_reaches_every_offset():
    corners = {tuple(image[0, 0, :2]) for image in many(200, RandomCrop((198, 247)), image=COORDINATES)}
    assert corners == {(top, left) for top in range(3) for left in range(4)}


def test_random_resized_crop_keeps_to_its_scale_and_ratio():
    images = many(300, RandomResizedCrop(256, scale=(0.2, 0.5), filter="nearest"), image=COORDINATES)
    rows, columns = np.array([np.ptp(image[..., :2], axis=(0, 1)) + 1.0 for image in images]).T
    areas, ratios = rows * columns / (200 * 250), columns / rows
    assert 0.195 < areas.min() < 0.22 and 0.48 < areas.max() < 0.505
    assert 0.74 < ratios.min() < 0.8 and 1.25 < ratios.max() < 1.35
    assert apply(RandomResizedCrop(8), image=photo(1, 900)).shape == (8, 8, 3)


def test_flip_follows_its_probability():
    assert 70 < sum(image[0, 0, 1] > 0 for image in many(400, Flip(0.25), image=COORDINATES)) < 130


def test_functions_stand_between_ops_and_the_records_image_is_untouched():
    def invert(image):
        np.subtract(255, image, out=image)
        return image

    source = PIXELS.copy()
    found = apply(invert, CenterCrop(50), Image.fromarray, Flip(1), ColorJitter((1, 1.0001)), image=source)
    assert largest_difference(found, 255 - PIXELS[50:100, 80:130][:, ::-1]) == 0
    assert largest_difference(source, PIXELS) == 0


def test_two_views_of_one_image_differ_and_do_not_share_memory():
    load = Load(RandomResizedCrop(96), Normalize())
    plan = hr.Pipeline([{"image": PIXELS}] * 2).map(lambda r: (load(r)["image"], load(r)["image"])).batch(2)
    first, second = hr.Loader(plan).peek()
    assert largest_difference(first, second) > 0.1


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_comes_before_every_op(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(tmp_path / f"a.{suffix}", PIXELS, exif=exif)
    with Image.open(path) as stored:
        upright = np.asarray(ImageOps.exif_transpose(stored))
    assert upright.shape[0] == (211 if orientation > 4 else 150)
    assert largest_difference(Load()(path)["image"], upright) == 0
    load = Load(RandomCrop((90, 70)), Flip(), Resize((40, 50)), Normalize(0, 1 / 255))
    found, expected = (hr.Pipeline([record]).map(load)[0]["image"] for record in (path, {"image": upright}))
    assert largest_difference(found, expected) < 1.01


@pytest.mark.parametrize("options", [{"subsampling": s} for s in (0, 1, 2)] + [{"progressive": True}])
def test_stopping_the_decode_below_the_crop_changes_no_pixel(options):
    file = io.BytesIO()
    IMAGE.save(file, "JPEG", **options)
    whole = Load()({"bytes": file.getvalue()})["image"]
    assert largest_difference(whole, Image.open(file)) <= 1
    for ops in ([RandomCrop(30)], [RandomResizedCrop(64, scale=(0.01, 0.5))]):
        found, expected = (
            hr.Pipeline([record] * 150).map(Load(*ops)).batch(150)[0]["image"]
            for record in ({"bytes": file.getvalue()}, {"image": whole})
        )
        assert largest_difference(found, expected) == 0


@pytest.mark.parametrize("size", [300, 150, 75])
def test_a_reduced_decode_is_close_and_can_be_turned_off(tmp_path, size):
    path = save(tmp_path / "a.jpg", photo(1003, 1301), quality=90)
    ops = CenterCrop((951, 1001)), Resize((size, size))
    expected = apply(*ops, image=Load()(path)["image"])
    assert largest_difference(Load(*ops, full_decode=True)(path)["image"], expected) == 0
    assert 0 < np.abs(Load(*ops)(path)["image"] - expected.astype(int)).mean() < 1


def test_real_photos_resize_within_one_level_of_pillow(real_data):
    load = Load(Resize((224, 224)), full_decode=True)
    for path in sorted((real_data / "photos").iterdir()):
        with Image.open(path) as image:
            expected = (
                ImageOps.exif_transpose(image).convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
            )
        assert largest_difference(load(path)["image"], expected) <= 1, path


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: apply(RandomCrop(200)), r"200x200 .* image of 150x211. Put Resize\(200\)"),
        (lambda: Load(Normalize(), Flip()), "must be Load's last op"),
        (lambda: Load(Flip), r"such as Flip\(\)"),
        (lambda: hr.Pipeline(["a"]).map(Flip())[0], "works inside Load"),
        (lambda: apply(lambda image: image / 2), "the result of <lambda> is float64"),
        (lambda: apply(image=np.zeros((3, 8, 8), "f4")), "the record's image is float32"),
        (lambda: Load()({"file": "a.jpg"}), "needs 'path', 'bytes' or 'image'"),
        (lambda: Load()(("a.jpg", 1)), "takes a path, bytes"),
        (lambda: Resize(0), "at least 1"),
        (lambda: Resize("big"), "number of pixels"),
        (lambda: Resize(8, filter="cubic"), "'bicubic'"),
        (lambda: Flip(2), "probability"),
        (lambda: ColorJitter(hue=0.6), "from 0 to 0.5"),
        (lambda: Normalize(127.5, 127.5), "divide"),
        (lambda: Normalize(0, 0), "positive"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        mistake()
