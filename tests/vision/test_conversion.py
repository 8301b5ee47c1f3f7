"""Alpha, 16-bit values and orientation: what a file holds survives the way to RGB."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import pack, photo, run_command, save

import headrace as hr
from headrace.vision import CenterCrop, ImageError, Load
from headrace.vision.decode.formats import read_header

STROKE = np.zeros((30, 40), np.uint8)
STROKE[5:9], STROKE[9] = 255, 102
RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
COLOURS = np.dstack([RAMP, RAMP.T, 4095 - RAMP])


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def wide_png(values, *chunks):
    values = np.atleast_3d(values)
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]]
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", *values.shape[1::-1], 16, kind, 0, 0, 0))
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + head + b"".join(chunks) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def tiff(data, bits, bands=1, compression=1):
    tags = {256: 64, 257: 64, 258: bits, 259: compression, 262: 2 if bands > 1 else 1, 273: 8}
    tags |= {277: bands, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", 8) + entries + bytes(4)


def by_pillow(pixels, format, **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, format, **options)
    return file.getvalue()


def loaded(data, *ops, **options):
    return Load(*ops, **options)({"bytes": data})["image"]


def drawing(level):
    return Image.fromarray(np.dstack([np.full((30, 40, 3), level, np.uint8), STROKE]))


@pytest.mark.parametrize(
    ("format", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("WEBP", "RGBA"), ("TIFF", "RGBA")]
)
def test_alpha_is_composited(format, mode):
    data = by_pillow(drawing(0).convert(mode), format, lossless=True)
    assert np.array_equal(loaded(data), np.dstack([255 - STROKE] * 3))
    assert loaded(data, background=(10, 200, 0))[[0, 5, 9], 0].tolist() == [
        [10, 200, 0],
        [0, 0, 0],
        [6, 120, 0],
    ]
    assert not loaded(data, background=None).any()


@pytest.mark.parametrize(("format", "mode"), [("PNG", "P"), ("GIF", "P"), ("PNG", "L")])
def test_a_transparent_colour_is_filled(format, mode):
    image = Image.fromarray(np.uint8([[0, 50, 100]])).convert(mode)
    assert loaded(by_pillow(image, format, transparency=50))[0, :, 0].tolist() == [0, 255, 100]


def test_a_pillow_image_follows_the_same_rules():
    assert np.array_equal(Load()({"image": drawing(0)})["image"][..., 0], 255 - STROKE)
    with pytest.raises(ValueError, match="background="):
        Load()({"image": drawing(255)})
    assert np.array_equal(Load(bits=12)({"image": Image.fromarray(RAMP)})["image"][..., 0], RAMP >> 4)


def test_a_drawing_that_would_vanish_is_refused():
    white = by_pillow(drawing(255), "PNG")
    hidden = by_pillow(np.dstack([photo(30, 40), STROKE * 0]), "PNG")
    for data in (white, hidden):
        with pytest.raises(ImageError, match=r"one colour.*background=None"):
            loaded(data, CenterCrop(2))
    assert np.array_equal(loaded(white, background="black")[..., 1], STROKE)
    assert np.array_equal(loaded(hidden, background=None), photo(30, 40))
    assert (loaded(by_pillow(np.zeros((4, 4, 4), np.uint8), "PNG")) == 255).all()
    assert (loaded(by_pillow(drawing(0), "PNG"), CenterCrop(2)) == 255).all()


def packed_12(values):
    return np.packbits(
        np.unpackbits(values.astype(">u2").view(np.uint8).reshape(-1, 2), axis=1)[:, 4:]
    ).tobytes()


STATED = {
    "sBIT, as it is": (wide_png(RAMP, chunk(b"sBIT", b"\x0c")), RAMP),
    "sBIT, scaled up": (wide_png(RAMP << 4, chunk(b"sBIT", b"\x0c")), RAMP),
    "sBIT, scaled up and dark": (wide_png(RAMP >> 4 << 4, chunk(b"sBIT", b"\x0c")), RAMP >> 4),
    "sBIT of 10": (wide_png(RAMP >> 2, chunk(b"sBIT", b"\x0a")), RAMP),
    "sBIT in colour": (wide_png(COLOURS, chunk(b"sBIT", b"\x0c" * 3)), COLOURS),
    "a TIFF of 12 bits": (tiff(packed_12(RAMP), 12), RAMP),
    "a TIFF's largest value": (by_pillow(RAMP, "TIFF", tiffinfo={281: 4095}), RAMP),
    "a PGM's": (b"P5 64 64 4095\n" + RAMP.astype(">u2").tobytes(), RAMP),
    "a dark PGM's": (b"P5 64 64 4095\n" + (RAMP >> 5).astype(">u2").tobytes(), RAMP >> 5),
}
UNSTATED = {
    "PNG": (wide_png(RAMP), RAMP),
    "PNG in colour": (wide_png(COLOURS), COLOURS),
    "PNG with alpha": (wide_png(np.dstack([RAMP, RAMP | 65535])), RAMP),
    "TIFF": (by_pillow(RAMP, "TIFF"), RAMP),
    "TIFF in colour": (tiff(COLOURS.astype("<u2").tobytes(), 16, 3), COLOURS),
    "compressed TIFF": (tiff(zlib.compress(COLOURS.astype("<u2").tobytes()).ljust(30000), 16, 3, 8), COLOURS),
    "PGM": (by_pillow(RAMP, "PPM"), RAMP),
    "PPM": (b"P6 64 64 65535\n" + COLOURS.astype(">u2").tobytes(), COLOURS),
    "JPEG 2000": (by_pillow(RAMP, "JPEG2000"), RAMP),
}


@pytest.mark.parametrize("name", STATED)
def test_a_stated_depth_is_honoured(name):
    data, values = STATED[name]
    for options in ({}, {"bits": 16}):
        assert np.abs(loaded(data, **options) - np.atleast_3d(values >> 4).astype(int)).max() <= 1


@pytest.mark.parametrize("name", UNSTATED)
def test_an_unstated_depth_is_asked_for(name):
    data, values = UNSTATED[name]
    with pytest.raises(ImageError, match="bits=12"):
        loaded(data)
    assert (loaded(data, bits=12) == np.atleast_3d(values >> 4)).all()
    assert (loaded(data, bits=16) == np.atleast_3d(values >> 8)).all()
    with pytest.raises(ImageError, match="4,095, which does not fit in bits=10"):
        loaded(data, bits=10)


@pytest.fixture
def frames(tmp_path):
    """Three dark ones, and in another folder a bright one."""
    dark = [save(tmp_path / f"night/{i}.png", RAMP >> i) for i in range(3)]
    return dark, save(tmp_path / "day/0.png", RAMP << 4)


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_the_set_decides_whether_a_frame_is_dark(frames, executor):
    dark, bright = frames
    with hr.Loader(hr.Pipeline([*dark, bright]).map(Load()), executor=executor, workers=1) as loader:
        assert [sample["image"].max() for sample in loader] == [15, 7, 3, 255]
    with (
        hr.Loader(hr.Pipeline(dark).map(Load()), executor=executor, workers=1, on_error="drop") as loader,
        pytest.raises(ImageError, match=r"night/0.png .*bits=12"),
    ):
        list(loader)


def test_the_files_beside_it_stand_for_a_generators_set(frames, tmp_path):
    stream = hr.Stream(lambda: frames[0][:1]).map(Load())
    with pytest.raises(ImageError, match="bits="):
        list(hr.Loader(stream))
    save(tmp_path / "night/flash.png", RAMP << 4)
    assert [sample["image"].max() for sample in hr.Loader(stream)] == [15]


def test_a_dark_frame_in_a_shard_loads(tmp_path):
    pack(tmp_path / "a.tar", [("0.png", wide_png(RAMP)), ("1.png", wide_png(RAMP << 4))])
    shard = hr.sources.tar(tmp_path / "a.tar").map(Load())
    assert [sample["image"].max() for sample in hr.Loader(shard)] == [15, 255]


def test_check_agrees(frames, tmp_path):
    def check(*arguments):
        return run_command("-m", "headrace", "check", *arguments, "--json", cwd=tmp_path)

    assert (refused := check("night")).returncode == 2 and "--bits" in refused.stderr
    assert check(".").returncode == check("night", "--bits", "12").returncode == 0
    drawing(255).save(tmp_path / "day/1.png")
    assert "background=" in json.loads(check("day").stdout)["findings"][0]["text"]
    assert check("day", "--background", "0").returncode == 0


def exif_of(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def late(extra):
    data = by_pillow(photo(300, 500), "PNG", compress_level=0)
    return data[:-12] + extra + data[-12:]


XMP = b'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/>'
TURNED = {
    "JPEG": by_pillow(photo(300, 500), "JPEG", xmp=XMP),
    "JPEG, as an element": by_pillow(photo(300, 500), "JPEG", xmp=b"<tiff:Orientation>6</tiff:Orientation>"),
    "WebP": by_pillow(photo(300, 500), "WEBP", xmp=XMP),
    "a PNG's late eXIf": late(chunk(b"eXIf", exif_of(6)[6:])),
    "a PNG's late XMP": late(chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + XMP)),
}


@pytest.mark.parametrize("name", TURNED)
def test_orientation_counts_wherever_it_stands(tmp_path, name):
    (tmp_path / "it").write_bytes(TURNED[name])
    stored = np.asarray(Image.open(tmp_path / "it"))
    assert np.array_equal(Load()(tmp_path / "it")["image"], np.rot90(stored, -1))
    assert read_header(str(tmp_path / "it")).upright == (500, 300)


def test_exif_outranks_xmp():
    assert loaded(by_pillow(photo(30, 50), "JPEG", xmp=XMP, exif=exif_of(1))).shape == (30, 50, 3)


def test_only_what_decodes_otherwise_outdates_an_old_cache():
    same = [by_pillow(photo(30, 50), format, exif=exif_of(6)) for format in ("JPEG", "PNG", "WEBP")]
    same += [by_pillow(drawing(9).convert("RGB").convert("RGBA"), "PNG"), wide_png(RAMP << 4)]
    other = [*TURNED.values(), by_pillow(drawing(0), "PNG"), STATED["sBIT, as it is"][0]]
    assert [Load().outdates_cache_1({"bytes": data}) for data in same + other] == [False] * 5 + [True] * 7
    for data in (same[0][:-200] + same[0][-100:], wide_png(RAMP)):
        with pytest.raises(ImageError):
            Load().outdates_cache_1({"bytes": data})
