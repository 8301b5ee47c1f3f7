"""Damage that libjpeg reports is an error, whatever part of the image is wanted."""

import io
import json
import re

import numpy as np
import pytest
import simplejpeg
from PIL import Image, ImageFile
from support import photo, run_command

import headrace as hr
from headrace.vision import CenterCrop, ImageError, Load, RandomResizedCrop, Resize
from headrace.vision.decode import entropy

KINDS = {
    "4:2:0": {},
    "4:4:4": {"subsampling": 0, "quality": 92},
    "restarts": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "grey": {"mode": "L", "quality": 95},
    "CMYK": {"mode": "CMYK"},
}
LOADS = Load(), Load(CenterCrop(8)), Load(Resize(20)), Load(CenterCrop(100), Resize(12))


def encoded(format="JPEG", mode="RGB", seed=0, **options):
    file = io.BytesIO()
    Image.fromarray(photo(200, 260, seed)).convert(mode).save(file, format, **options)
    return file.getvalue()


def complaint(data):
    try:
        simplejpeg.decode_jpeg(data, strict=True)
    except ValueError as error:
        return str(error)
    return ""


def is_refused(load, data):
    try:
        load({"bytes": data})
    except ImageError:
        return True
    return False


def damaged(data, rng):
    data, scan = bytearray(data), data.index(b"\xff\xda") + 20
    at, size = rng.integers(scan, len(data) - 2), int(2 ** rng.uniform(0, 12))
    size = min(size, len(data) - 2 - at)
    match rng.integers(5):
        case 0:
            data[at : at + size] = bytes(size)
        case 1:
            data[at : at + size] = rng.bytes(size)
        case 2:
            del data[at : at + size]
        case 3:
            data[at:at] = data[scan : scan + size]
        case _:
            data[at] ^= 1 << rng.integers(8)
    return bytes(data)


def test_the_loader_and_check_refuse_what_libjpeg_finds_damaged(tmp_path):
    rng, originals = (
        np.random.default_rng(7),
        [encoded(seed=i, **kind) for i, kind in enumerate(KINDS.values())],
    )
    required, sound, paths = set(), set(), [str(tmp_path / f"{number:04}.jpg") for number in range(1000)]
    for number, path in enumerate(paths):
        with open(path, "wb") as file:
            file.write(data := damaged(originals[number % len(originals)], rng))
        stray = re.search(r"(\d+) extraneous", found := complaint(data))
        if not (stray and int(stray[1]) <= 16):
            (required if found else sound).add(path)
    assert len(required) > 500 and len(sound) > 100
    loader = hr.Loader(
        hr.Pipeline(paths).map(Load(RandomResizedCrop(32))), on_error="drop", max_failures=1000
    )
    first, second = (set(paths) - {sample["path"] for sample in loader} for _ in range(2))
    assert first == second and required <= first and not sound & first
    findings = json.loads(run_command("-m", "headrace", "check", str(tmp_path), "--json").stdout)["findings"]
    named = {found["text"].split(" is ")[0] for found in findings if found["kind"] == "unreadable file"}
    assert named == first


@pytest.mark.parametrize("has_c", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_damage_below_the_crop_is_found(kind, has_c, monkeypatch):
    monkeypatch.setattr(entropy, "AVAILABLE", has_c)
    data = encoded(**KINDS[kind])
    assert all(is_refused(load, data[:-700] + data[-400:]) for load in LOADS)
    assert all(is_refused(load, data[:-2] + bytes(40) + data[-2:]) for load in LOADS)


def before(data, marker, stray):
    """Stray bytes before the first such marker that follows a scan."""
    at = data.index(marker, data.index(b"\xff\xda") + 2)
    return data[:at] + stray + data[at:]


def with_odd_scan_header(data):
    end = data.index(b"\xff\xda") + 14
    return data[: end - 3] + bytes(3) + data[end:]


def with_unknown_transform(data):
    adobe = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x09"
    return data[:2] + adobe + data[20:]  # in place of JFIF's


HARMLESS = {
    "stray bytes at the end": ("4:2:0", lambda data: before(data, b"\xff\xd9", b"x" * 16)),
    "padding at the end": ("4:2:0", lambda data: before(data, b"\xff\xd9", b"\xff" * 50)),
    "stray bytes at a restart": ("restarts", lambda data: before(data, b"\xff\xd1", b"x" * 15)),
    "stray bytes between scans": ("progressive", lambda data: before(data, b"\xff\xc4", b"x" * 16)),
    "stray bytes in the header": (
        "4:4:4",
        lambda data: data.replace(b"\xff\xdb", b"\xff\0ab" * 9 + b"\xff\xdb"),
    ),
    "an odd scan header": ("4:4:4", with_odd_scan_header),
    "an unknown colour transform": ("4:4:4", with_unknown_transform),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_fault_changes_no_pixel_and_hides_no_damage(name):
    kind, blemish = HARMLESS[name]
    original = encoded(**KINDS[kind])
    data = blemish(original)
    assert complaint(data) or "padding" in name
    for load in LOADS:
        assert np.array_equal(load({"bytes": data})["image"], load({"bytes": original})["image"])
        assert is_refused(load, data[:-700] + data[-400:])


def test_a_png_whose_pixels_changed_is_refused():
    data = bytearray(encoded("PNG", compress_level=0))
    data[len(data) // 2] ^= 0x80
    with pytest.raises(ImageError, match="damaged"):
        Load()({"bytes": bytes(data)})


@pytest.mark.parametrize("format", ["PNG", "BMP", "GIF", "PPM", "TGA", "WEBP"])
def test_pillows_global_switch_lets_no_half_file_pass(format, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encoded(format)
    assert not is_refused(Load(), data) and is_refused(Load(), data[: len(data) // 2])
