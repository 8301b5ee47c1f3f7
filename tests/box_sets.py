"""Small detection sets, written into the working directory."""

import json
from pathlib import Path

import numpy as np
from PIL import Image
from support import photo, save

from headrace import vision

BOX = [10, 20, 40, 60]


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding)
    return name


def image(name, height=100, width=200, orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(Path(name), photo(height, width), exif=exif)


def thing(name="cat", box=BOX, more="", inside=""):
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*box)
    return f"<object><name>{name}</name><bndbox>{sides}{inside}</bndbox>{more}</object>"


def xml(name, *things, size=(200, 100)):
    stated = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return write(name, f"<annotation>{stated}{''.join(things)}</annotation>")


def coco_file(name, annotations, categories=None, size=(200, 100)):
    """Of a.jpg."""
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 20, 30, 40]} | a for a in annotations],
        "categories": [{"id": key, "name": text} for key, text in (categories or {1: "cat"}).items()],
    }
    return write(name, json.dumps(document))


def boxes(record):
    return record["boxes"].astype(float).round(2).tolist()


def loaded(pipeline, index=0, **options):
    return boxes(pipeline.map(vision.Load(**options))[index])


def ids_file(name, *areas, size=(100, 200), dtype=np.uint8, palette=False):
    """Each area is an id and its box."""
    ids = np.zeros(size, dtype)
    for number, (left, top, right, bottom) in areas:
        ids[top:bottom, left:right] = number
    picture = Image.fromarray(ids)
    if palette:
        picture.putpalette([level for number in range(256) for level in (255 - number, number, 7)])
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    picture.save(name)
    return ids


def runs(box, size=(100, 200)):
    """A filled box as COCO's uncompressed runs."""
    left, top, right, bottom = box
    pixels = np.zeros(size, bool)
    pixels[top:bottom, left:right] = True
    changes = np.flatnonzero(np.diff(pixels.T.ravel(), prepend=False))
    return {"size": list(size), "counts": np.diff(changes, prepend=0, append=pixels.size).tolist()}


def coco_lines(name, annotations, categories=({"id": 1, "name": "cat"},), size=(200, 100)):
    """Of a.jpg. The first annotation is on line 2, and each has its own."""
    usual = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 30, 40]}
    images = [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}]
    start = json.dumps({"images": images, "categories": categories})[:-1]
    entries = ",\n".join(json.dumps(usual | entry) for entry in annotations)
    return write(name, f'{start}, "annotations": [\n{entries}]}}')
