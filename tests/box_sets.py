"""Small detection sets, written into the working directory."""

import json
from pathlib import Path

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
