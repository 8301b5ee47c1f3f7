"""One loader on the standard job: random resized crop to 224, flip, normalise, float32 CHW, batch 64.

Each contestant imports what it needs, and returns a function that yields an epoch's image batches.
"""

from __future__ import annotations

import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import report
from benchmarks.user_code import BATCH, MEAN, SIDE, STD, dataset_of, levels, opencv_job, torchvision_job
from headrace.core.host import default_workers

Epoch = Callable[[], Iterable[Any]]
WORKERS = default_workers()


def headrace(files: list[str]) -> Epoch:
    import headrace as hr
    from headrace.vision import Flip, Load, Normalize, RandomResizedCrop

    load = Load(RandomResizedCrop(SIDE), Flip(), Normalize())
    loader = hr.Loader(hr.Pipeline(files).shuffle().map(load).batch(BATCH))
    return lambda: (batch["image"] for batch in loader)


def grain(files: list[str]) -> Epoch:
    import grain

    batches = grain.MapDataset.source(files).shuffle(seed=0).map(opencv_job()).batch(BATCH)
    options = grain.ReadOptions(num_threads=WORKERS, prefetch_buffer_size=2 * WORKERS)
    return lambda: batches.to_iter_dataset(options)


def spdl(files: list[str]) -> Epoch:
    from spdl.pipeline import PipelineBuilder

    load = opencv_job()

    def epoch() -> Iterator[Any]:
        builder = PipelineBuilder().add_source(files).aggregate(BATCH)
        builder = builder.pipe(lambda paths: np.stack(list(map(load, paths))), concurrency=WORKERS)
        pipeline = builder.add_sink(WORKERS).build(num_threads=WORKERS)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


def dali(files: list[str]) -> Epoch:
    from nvidia.dali import Pipeline, fn, types

    with Pipeline(batch_size=BATCH, num_threads=WORKERS, device_id=None) as pipeline:
        encoded = fn.readers.file(files=files, shuffle_after_epoch=True)[0]
        crops = fn.decoders.image_random_crop(encoded, device="cpu", output_type=types.RGB)
        scale = {"mean": [255 * mean for mean in MEAN], "std": [255 * std for std in STD]}
        resized = fn.resize(crops, size=[SIDE, SIDE])
        pipeline.set_outputs(fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip(), **scale))

    def epoch() -> Iterator[Any]:
        for _ in range(len(files) // BATCH):
            yield pipeline.run()[0]

    return epoch


def tf_data(files: list[str]) -> Epoch:
    import tensorflow as tf

    def load(path: Any) -> Any:
        encoded = tf.io.read_file(path)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(encoded),
            bounding_boxes=tf.zeros((1, 0, 4)),
            use_image_if_no_bounding_boxes=True,
            min_object_covered=0.0,
            area_range=(0.08, 1.0),
            max_attempts=10,
        )
        window = tf.stack([corner[0], corner[1], size[0], size[1]])
        pixels = tf.image.resize(tf.io.decode_and_crop_jpeg(encoded, window, channels=3), (SIDE, SIDE))
        pixels = (tf.image.random_flip_left_right(pixels) - np.float32(MEAN) * 255) / (np.float32(STD) * 255)
        return tf.transpose(pixels, (2, 0, 1))

    paths = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files))
    batches = paths.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(BATCH).prefetch(2)
    return lambda: batches


def turboloader(files: list[str]) -> Epoch:
    """It reads only tar archives. Packing one is not timed."""
    import turboloader

    packed = tempfile.NamedTemporaryFile(suffix=".tar", dir=Path(files[0]).parent.parent)  # noqa: SIM115
    with tarfile.open(packed.name, "w") as archive:
        for path in files:
            archive.add(path, Path(path).name)
    loader = turboloader.DataLoader(
        packed.name,
        batch_size=BATCH,
        num_workers=WORKERS,
        shuffle=True,
        image_size=SIDE,
        train_aug=True,
        transform=turboloader.ImageNetNormalize(),
        output_format="pytorch",
    )
    return lambda: (images for images, _ in loader if packed)


def mlx_data(files: list[str]) -> Epoch:
    import mlx.data

    gain, shift = levels()

    def normalise(images: Any) -> Any:
        planes = np.multiply(images.transpose(0, 3, 1, 2), gain, order="C")
        return np.subtract(planes, shift, out=planes)

    def epoch() -> Iterator[Any]:
        images = records.shuffle().to_stream().load_image("image")
        images = images.image_random_area_crop("image", (0.08, 1.0), (3 / 4, 4 / 3))
        images = images.image_resize("image", SIDE, SIDE).image_random_h_flip("image", 0.5)
        for batch in images.batch(BATCH).key_transform("image", normalise).prefetch(2 * WORKERS, WORKERS):
            yield batch["image"]

    records = mlx.data.buffer_from_vector([{"image": path.encode()} for path in files])
    return epoch


def torch_loader(files: list[str], pillow: bool) -> Epoch:
    from torch.utils.data import DataLoader, Dataset

    dataset = dataset_of(Dataset, files, torchvision_job(pillow))
    loader = DataLoader(dataset, BATCH, shuffle=True, num_workers=WORKERS, persistent_workers=True)
    return lambda: loader


def paddle_loader(files: list[str]) -> Epoch:
    from paddle.io import DataLoader, Dataset

    load = opencv_job()
    dataset = dataset_of(Dataset, files, lambda path: (load(path),))
    loader = DataLoader(dataset, batch_size=BATCH, shuffle=True, num_workers=WORKERS)
    return lambda: (images for (images,) in loader)


CONTESTANTS: dict[str, Callable[[list[str]], Epoch]] = {
    "headrace": headrace,
    "grain": grain,
    "spdl": spdl,
    "dali": dali,
    "tf.data": tf_data,
    "turboloader": turboloader,
    "mlx-data": mlx_data,
    "torch-tensors": partial(torch_loader, pillow=False),
    "torch-pillow": partial(torch_loader, pillow=True),
    "paddle": paddle_loader,
}


def time_epoch(epoch: Epoch) -> float:
    began = time.perf_counter()
    return sum(len(batch) for batch in epoch()) / (time.perf_counter() - began)


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    report(rate=time_epoch(CONTESTANTS[name](sorted(map(str, Path(folder).iterdir())))))
