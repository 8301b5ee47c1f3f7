"""A window decoded through the index, or by skipping, has libjpeg's pixels exactly."""

import io
import itertools
import os
import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import simplejpeg
from PIL import Image
from support import EMULATOR, ROOT, photo

from headrace.vision.decode import entropy, indexed
from headrace.vision.decode.files import Encoded
from headrace.vision.decode.jpeg import Jpeg, UnusualJpeg
from headrace.vision.render import kernels
from headrace.vision.render.kernels.types import Area

# Each luma sampling, over chroma of 1x1.
SAMPLINGS = {"444": (1, 1), "422": (2, 1), "420": (2, 2), "440": (1, 2), "411": (4, 1)}


def random_areas(rng, height, width, count):
    yield Area(0, height, 0, width)
    yield Area(height - 1, height, width - 1, width)
    for _ in range(count):
        rows, columns = (sorted(rng.choice(side + 1, 2, replace=False).tolist()) for side in (height, width))
        yield Area(*rows, *columns)


def check_windows(data, count):
    """Returns whether the file has an index."""
    jpeg, rng = Jpeg(Encoded("a.jpg", data)), np.random.default_rng(len(data))
    if not (index := entropy.build(jpeg.file.data)):
        return False
    buffer = np.empty(jpeg.buffer_bytes(1), np.uint8)
    for reduction in (1, 2, 4, 8) if jpeg.can_reduce else (1,):
        whole = jpeg.decode(buffer, reduction).copy()
        for number, area in enumerate(random_areas(rng, *whole.shape[:2], count)):
            expected = whole[area.top : area.bottom, area.left : area.right]
            pixels, _, (top, left) = indexed.decode_area(jpeg, index, reduction, area, buffer)
            found = pixels[area.top - top : area.bottom - top, area.left - left : area.right - left]
            assert np.array_equal(found, expected), (reduction, area)
            if number < 8 and (made := entropy.decode(jpeg.file.data, b"", reduction, area, buffer)):
                assert made == index and np.array_equal(buffer[: expected.size], expected.ravel()), area
    return True


def by_pillow(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", **options)
    return file.getvalue()


def resampled(pixels, sampling, **options):
    """Pillow writes three samplings only. One of as many blocks reads as another picture of the same bits."""
    across, down = SAMPLINGS[sampling]
    if sampling in ("444", "422", "420"):
        return by_pillow(pixels, subsampling=":".join(sampling), **options)
    height, width = pixels.shape[:2]
    donor = (2, 1) if sampling == "440" else (2, 2)
    size = -(-height // (8 * down)) * 8 * donor[1], -(-width // (8 * across)) * 8 * donor[0]
    data = bytearray(by_pillow(photo(*size), subsampling=donor[1], **options))
    frame = data.index(b"\xff\xc0")
    data[frame + 5 : frame + 9] = height.to_bytes(2, "big") + width.to_bytes(2, "big")
    data[frame + 11] = across << 4 | down
    return bytes(data)


@pytest.fixture(params=["as it comes", "always through libjpeg"])
def either_way(request, monkeypatch):
    if request.param != "as it comes":
        monkeypatch.setattr(entropy, "decode", lambda *_: None)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("restarts", [0, 1, 3, 7, 16, 50])
@pytest.mark.parametrize("sampling", [*SAMPLINGS, "grey"])
def test_every_sampling_size_and_restart_interval(sampling, restarts):
    sizes = [(1, 1), (3, 4), (9, 9), (17, 65), (33, 129), (47, 257), (80, 400), (130, 150)]
    for (height, width), quality, optimize in zip(
        sizes, itertools.cycle((100, 30, 85)), itertools.cycle((1, 0))
    ):
        pixels = (
            photo(height, width)
            if height % 3
            else np.random.default_rng(0).choice([0, 255], (height, width, 3))
        )
        options = {"quality": quality, "optimize": optimize, "restart_marker_blocks": restarts}
        pixels = pixels.astype(np.uint8)
        data = (
            by_pillow(pixels[..., 0], **options)
            if sampling == "grey"
            else resampled(pixels, sampling, **options)
        )
        assert check_windows(data, 6)


def test_a_window_may_need_dc_sizes_that_the_file_lacks():
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (64, 256, 3))
    assert check_windows(by_pillow(ramp.swapaxes(0, 1).repeat(4, axis=1), quality=95, optimize=True), 30)


@pytest.mark.skipif(kernels.IN_USE == "portable", reason="needs AVX2 or NEON")
def test_the_usual_kinds_do_not_need_libjpeg():
    for sampling in ("444", "422", "420"):
        data, out = resampled(photo(40, 50), sampling), np.empty((40, 50, 3), np.uint8)
        assert entropy.decode(data, b"", 1, Area(0, 40, 0, 50), out)
        assert np.array_equal(out, simplejpeg.decode_jpeg(data))
        assert not entropy.decode(data, b"", 1, Area(0, 40, 0, 50), out[:39])
        assert entropy.decode(data, b"", 4, Area(0, 10, 0, 13), out)


def test_unusual_and_damaged_files_get_no_index():
    whole, cmyk = by_pillow(photo(99, 99)), io.BytesIO()
    Image.fromarray(photo(99, 99)).convert("CMYK").save(cmyk, "JPEG")
    progressive = by_pillow(photo(99, 99), progressive=True)
    for data in (progressive, cmyk.getvalue(), whole[:-200], whole[:-200] + whole[-2:], whole[:300], b""):
        assert entropy.build(data) is None


def test_every_public_jpeg(real_data):
    count = int(os.environ.get("HEADRACE_TEST_WINDOWS", 1))
    files = [path for path in sorted(real_data.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
    indexed_files = 0
    for path in files:
        try:
            indexed_files += path.read_bytes().startswith(b"\xff\xd8") and check_windows(
                path.read_bytes(), count
            )
        except UnusualJpeg:
            continue
    assert indexed_files > 0.95 * len(files) > 500


@pytest.mark.skipif(
    not shutil.which("cc") or platform.system() != "Linux" or bool(EMULATOR), reason="needs sanitizers"
)
def test_a_short_run_of_the_fuzzer_finds_no_fault(tmp_path):
    command = [
        "make",
        "--silent",
        "fuzz",
        f"FUZZ_FOLDER={tmp_path}",
        "FUZZ_ROUNDS=8000",
        f"FUZZ_PYTHON={sys.executable}",
    ]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    rounds, *accepted = map(int, re.findall(r"\d+", result.stdout.splitlines()[-1]))
    assert rounds == 8000 and min(accepted) > 250  # or it would be testing only the refusals
