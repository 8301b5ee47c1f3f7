"""One first epoch of the standard job, on objects or shards. Run as LOADER PLACE [PORT]."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import report
from benchmarks.object_store import s3_options
from benchmarks.standard_job import WORKERS, Epoch, time_epoch
from benchmarks.user_code import BATCH, SIDE, opencv_job, torchvision_job

WINDOW = 1000


def headrace(source: Callable[[Any, str], Any], place: str) -> Epoch:
    import headrace as hr
    from headrace.vision import Flip, Load, Normalize, RandomResizedCrop

    load = Load(RandomResizedCrop(SIDE), Flip(), Normalize())
    loader = hr.Loader(source(hr, place).map(load).batch(BATCH), memory="1GiB")
    return lambda: (batch["image"] for batch in loader)


def webdataset(tuned: bool, place: str) -> Epoch:
    import cv2
    import webdataset as wds

    if tuned:
        load = opencv_job(lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB))
    else:
        from_file = torchvision_job(pillow=True)
        load = lambda data: from_file(io.BytesIO(data))  # noqa: E731
    shards = sorted(map(str, Path(place).iterdir()))
    # Each worker has a window of its own.
    samples = wds.WebDataset(shards, shardshuffle=len(shards)).shuffle(
        WINDOW // WORKERS, initial=WINDOW // WORKERS
    )
    batches = samples.to_tuple("jpg", "cls").map_tuple(load, int).batched(BATCH)
    loader = wds.WebLoader(batches, batch_size=None, num_workers=WORKERS)
    return lambda: (images for images, _ in loader)


CONTESTANTS: dict[str, Callable[[str], Epoch]] = {
    "objects": partial(headrace, lambda hr, place: hr.sources.image_list(place).shuffle()),
    "shards": partial(headrace, lambda hr, place: hr.sources.tar(place).shuffle(WINDOW)),
    "webdataset-opencv": partial(webdataset, True),
    "webdataset-pillow": partial(webdataset, False),
}

if __name__ == "__main__":
    name, place, *port = sys.argv[1:]
    if port:
        import fsspec

        fsspec.config.conf["s3"] = s3_options(int(port[0]))
    report(rate=time_epoch(CONTESTANTS[name](place)))
