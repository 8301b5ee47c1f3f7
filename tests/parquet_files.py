"""Parquet files for tests."""

import io
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from support import photo


def write_rows(folder, lengths, size=100, group=10):
    """Each row's label is its number."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, length in enumerate(lengths):
        labels = range(first := sum(lengths[:number]), first + length)
        images = [{"bytes": np.random.default_rng(n).bytes(size), "path": f"{n}.jpg"} for n in labels]
        table = pa.table({"image": images, "label": labels})
        pq.write_table(table, Path(folder) / f"{number:02}.parquet", row_group_size=group)


def write_photos(path, count, label="label", classes=("cat", "dog"), replaced=None):
    """As `datasets` does it. `replaced` has other bytes for some rows."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    import datasets

    images = []
    for n in range(count):
        Image.fromarray(photo(24, 32, n)).save(file := io.BytesIO(), "PNG")
        images.append({"bytes": (replaced or {}).get(n, file.getvalue()), "path": f"{n}.png"})
    columns = {"image": images, label: [n % 2 for n in range(count)], "id": list(range(count))}
    kinds = datasets.Image(), datasets.ClassLabel(names=list(classes)), datasets.Value("int64")
    datasets.Dataset.from_dict(columns, datasets.Features(zip(columns, kinds, strict=True))).to_parquet(path)
