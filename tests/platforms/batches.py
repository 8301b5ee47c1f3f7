"""Prints digests of batches, which must be the same on every platform. With `write`, it makes their files."""

import sys
from pathlib import Path

import numpy as np
import xxhash

sys.path.insert(0, str(Path(__file__).parent.parent))

from support import photo, save

import headrace as hr
from headrace import vision as v
from headrace.vision.native.many import NativeLoad
from headrace.vision.render import kernels


def write(folder):
    """Not with the platform's own encoder, whose bytes may differ."""
    names = []
    for n in range(96):
        pixels, scale = photo(240 + 7 * n, 500 - 3 * n, n), (1, 1, 1, 4)[n % 4]
        pixels = np.kron(pixels, np.ones((scale, scale, 1), np.uint8))
        names.append(f"图 {n}.png" if n % 31 == 0 else f"图 {n}.jpg")
        options = {"subsampling": n % 3, "quality": 60 + n % 39, "progressive": n % 13 == 0}
        save(folder / names[-1], pixels[..., 0] if n % 7 == 0 else pixels, **options)
    (folder / "train.list").write_bytes(
        "".join(f"{name}\t{n % 10}\n" for n, name in enumerate(names)).encode()
    )


def jobs(files):
    crop, flip, normalize = v.RandomResizedCrop(224), v.Flip(), v.Normalize()
    loads = {
        "README": v.Load(crop, flip, normalize),
        "reduced": v.Load(v.Resize((37, 50), filter="lanczos")),
        "DeiT": v.Load(
            v.RandomResizedCrop(112, filter="bicubic"),
            v.RandAugment("rand-m9-mstd0.5-inc1"),
            normalize,
            v.Erase(0.5),
        ),
        "colour": v.Load(v.RandomResizedCrop(99), v.ColorJitter(0.4, 0.4, 0.4, 0.1), v.Blur(), v.Grey()),
        "mosaic": v.Load(v.Mosaic(96), v.Affine(96), v.Hsv(), flip),
    }
    return {name: files.shuffle().map(load).batch(64) for name, load in loads.items()}


def main(folder):
    assert kernels.IN_USE in ("avx2", "neon") and NativeLoad.is_available
    for name, job in jobs(hr.sources.image_list(folder / "train.list")).items():
        for executor in ("threads", "processes"):
            with hr.Loader(job, memory="256MiB", executor=executor, workers=2) as loader:
                for epoch in range(2):
                    parts = [batch[field] for batch in loader for field in ("image", "label")]
                    digest = xxhash.xxh3_64_hexdigest(b"".join(part.tobytes() for part in parts))
                    print(name, executor, epoch, digest, *(part.dtype for part in parts[:2]), flush=True)


if __name__ == "__main__":
    (write if sys.argv[2:] == ["write"] else main)(Path(sys.argv[1]))
