import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import largest_difference, notes, photo, save

import headrace as hr
from headrace.vision import CenterCrop, ImageError, Load, RandomResizedCrop, Resize

PIXELS = photo(120, 160)


def encoded(format="JPEG", mode="RGB", **options):
    file = io.BytesIO()
    Image.fromarray(PIXELS).convert(mode).save(file, format, **options)
    return file.getvalue()


def load(tmp_path, data, *ops, **options):
    (tmp_path / "it.jpg").write_bytes(data)
    return Load(*ops, **options)(tmp_path / "it.jpg")["image"]


def half(data):
    return data[: len(data) // 2]


BROKEN = {
    "empty": (b"", "is empty"),
    "text": (b"<html>404</html>", "is no image.*<html>"),
    "half a JPEG": (half(encoded()), "is cut off"),
    "a header alone": (encoded()[:100], "is cut off"),
    "zeros for the second half": (half(encoded()) + bytes(9000), "is cut off"),
    "half a progressive JPEG": (half(encoded(progressive=True)), "is cut off"),
    "a progressive JPEG without its last scan": (
        encoded(progressive=True).rpartition(b"\xff\xda")[0],
        "cut off",
    ),
    "half a JPEG with restarts": (half(encoded(restart_marker_rows=1)), "is cut off"),
    "half a CMYK JPEG": (half(encoded(mode="CMYK")), "is cut off"),
    "half a PNG": (half(encoded("PNG")), "is cut off"),
    "half a WebP": (half(encoded("WEBP")), "cut off|damaged"),
    "PostScript": (encoded("EPS"), "never run"),
}


@pytest.mark.parametrize("ops", [(), (CenterCrop(2),), (Resize(8),)])
@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_whatever_part_is_wanted(tmp_path, name, ops):
    data, message = BROKEN[name]
    with pytest.raises(ImageError, match=f"it.jpg .*({message})"):
        load(tmp_path, data, *ops)


@pytest.mark.parametrize(
    "data",
    [
        encoded(),
        encoded(mode="CMYK"),
        encoded().replace(b"JFIF\0\1", b"JFIF\0\2"),
        encoded().replace(b"\xff\xdb", b"ab\xff\xdb", 1),
    ],
    ids=["plain", "CMYK", "odd version", "stray bytes"],
)
def test_half_a_jpeg_with_an_end_marker_gives_no_grey_pixels(tmp_path, data):
    with pytest.raises(ImageError, match="cut off or damaged"):
        load(tmp_path, half(data) + b"\xff\xd9")


def test_a_missing_file_is_named_with_its_line(tmp_path):
    save(tmp_path / "a.jpg", PIXELS)
    (tmp_path / "train.list").write_text("a.jpg\t0\n\ngone.jpg\t1\n")
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg") as caught:
        list(hr.Loader(hr.sources.image_list(tmp_path / "train.list").map(Load()).batch(2)))
    assert f"map 1 (Load) failed on index 1, {tmp_path / 'train.list'} line 3" in notes(caught.value)


def with_segment(data, marker, payload):
    return data[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(payload) + 2) + payload + data[2:]


def with_long_header(data):
    for _ in range(12):
        data = with_segment(data, 0xE2, bytes(60_000))
    return data


@pytest.mark.parametrize(
    "blemish",
    [
        lambda data: data[:-2],
        lambda data: data + b"trailing bytes" * 100,
        lambda data: data[:-2] + bytes(16) + data[-2:],
        lambda data: data.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
        lambda data: data.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1),
        lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7"),
        lambda data: with_segment(data, 0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f"),
        with_long_header,
    ],
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_harmless_blemishes_are_read(tmp_path, blemish):
    for ops in ((), (CenterCrop(20),)):
        assert (
            largest_difference(load(tmp_path, blemish(encoded()), *ops), load(tmp_path, encoded(), *ops)) <= 1
        )


@pytest.mark.parametrize(
    ("format", "mode"),
    [("JPEG", m) for m in ("L", "CMYK")]
    + [("PNG", m) for m in ("1", "L", "LA", "P", "RGBA")]
    + [("GIF", "P"), ("BMP", "RGB"), ("WEBP", "RGBA"), ("TIFF", "CMYK")],
)
def test_every_mode_becomes_rgb(tmp_path, format, mode):
    data = encoded(format, mode)
    assert largest_difference(load(tmp_path, data), Image.open(io.BytesIO(data)).convert("RGB")) <= 1


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_a_16_bit_ramp_keeps_256_levels(tmp_path, suffix):
    path = save(tmp_path / f"ramp.{suffix}", np.arange(65536, dtype=np.uint16).reshape(256, 256))
    assert (Load()(path)["image"] == np.arange(256)[:, None, None]).all()


def test_float_images_outside_0_to_1_are_refused(tmp_path):
    assert Load()(save(tmp_path / "a.tiff", np.full((2, 2), 0.2, "f4")))["image"].max() == 51
    with pytest.raises(ImageError, match="outside 0 to 1"):
        Load()(save(tmp_path / "b.tiff", np.full((2, 2), 300, "f4")))
    with pytest.raises(ImageError, match="32-bit"):
        Load()(save(tmp_path / "c.tiff", np.full((2, 2), 200, "i4")))


def test_the_pixel_limit_holds_before_any_decoding(tmp_path):
    jpeg = bytearray(encoded())
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60_000, 60_000)
    with pytest.raises(ImageError, match=r"it.jpg has 60000x60000 pixels, past the limit of 250,000,000"):
        load(tmp_path, jpeg)
    png = bytearray(encoded("PNG"))
    struct.pack_into(">II", png, 16, 60_000, 60_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    with pytest.raises(ImageError, match=r"it.jpg .*pixel limit"):
        load(tmp_path, png)
    with pytest.raises(ImageError, match="max_pixels="):
        load(tmp_path, encoded("PNG"), max_pixels=100)


def test_other_fields_pass_through_and_bytes_are_consumed():
    record = {"bytes": encoded(), "label": 3}
    assert list(Load()(record)) == ["label", "image"]
    assert list(record) == ["bytes", "label"]


@pytest.mark.filterwarnings("ignore")
def test_randomly_damaged_files_give_an_image_or_a_clear_error():
    rng, outcomes = np.random.default_rng(0), set()
    originals = [encoded(), encoded(progressive=True), encoded(restart_marker_rows=1), encoded("PNG")]
    crop = Load(RandomResizedCrop(16), max_pixels=1_000_000)
    for number in range(1500):
        data = np.frombuffer(originals[number % 4], np.uint8).copy()
        data[rng.integers(0, 700 if number % 3 else len(data), 3)] = rng.integers(0, 256, 3)
        try:
            outcomes.add(hr.Pipeline([{"bytes": data.tobytes()}]).map(crop)[0]["image"].shape)
        except ImageError:
            outcomes.add("refused")
    assert outcomes == {(16, 16, 3), "refused"}


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_odd_public_image_comes_out_as_upright_rgb(real_data):
    odd = real_data / "odd"
    paths = [path for path in odd.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    assert len(paths) > 190
    for path in paths:
        with Image.open(path) as image:
            if image.mode.startswith("I"):
                values = np.asarray(image)
                expected = np.dstack(
                    [np.where(values == image.info.get("transparency"), 255, values >> 8)] * 3
                )
            else:
                drawing = ImageOps.exif_transpose(image).convert("RGBA")
                expected = Image.alpha_composite(Image.new("RGBA", drawing.size, "white"), drawing).convert(
                    "RGB"
                )
        assert largest_difference(Load()(path)["image"], expected) <= 1, path
    for reference in (odd / "jpeg_variants/reference").iterdir():
        found = Load()(odd / "jpeg_variants" / f"{reference.stem}.jpg")["image"]
        assert np.abs(found.astype(int) - Load()(reference)["image"]).mean() < 2, reference
    upright = Load(Resize(64))(odd / "exif/Landscape_1.jpg")["image"].astype(int)
    for path in (odd / "exif").glob("*.jpg"):
        assert np.abs(Load(Resize(64))(path)["image"] - upright).mean() < 3, path
