"""Small sets of every format, whose names need care in a URL."""

import json

import numpy as np
import soundfile
from support import photo, save, tone

NAMES = "plain", "a b#c?d%20é猫"
XML = (
    "<annotation><filename>stale.jpg</filename><object><name>{}</name><bndbox><xmin>1</xmin><ymin>2</ymin>"
    "<xmax>9</xmax><ymax>12</ymax></bndbox></object></annotation>"
)


def write(file, text, encoding="utf-8"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding)


def image(file, seed=0):
    file.parent.mkdir(parents=True, exist_ok=True)
    save(file, photo(24 + seed, 32, seed))


def sound(file, seconds=0.5):
    file.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, tone(seconds), 16000)


def lines(form, names=NAMES):
    return "".join(form.format(name, i=i) + "\n" for i, name in enumerate(names))


def write_sets(top):
    for i, name in enumerate(NAMES):
        for file in (f"tree/c{i}/deep/{name}.jpg", f"images/{name}.jpg", f"yolo/images/train/{name}.jpg"):
            image(top / file, i)
        image(top / f"voc/JPEGImages/{name}{('.jpg', '.png')[i]}", i)
        image(top / f"WIDER_val/images/{name}.jpg", i)
        write(top / f"voc/Annotations/{name}.xml", XML.format(("dog", "cat")[i]))
        write(top / f"yolo/labels/train/{name}.txt", f"{i} 0.5 0.5 0.2 0.4\n" * i)
        sound(top / f"speech/clips/{name}.wav", 0.5 + i)
        write(top / f"speech/clips/{name}.txt", f"text {i}")
    image(top / "yolo/images/train/background.jpg", 2)
    write(top / "lists/numbers.txt", lines("../images/{}.jpg {i}"), "utf-16")
    write(top / "lists/names.csv", lines("{}.jpg,c{i}"))
    write(top / "lists/classes.txt", "c1\nc0\n")
    write(top / "lists/boxes.txt", lines("images/{}.jpg\t{i}\t1,2,9,12"))
    write(top / "voc/ImageSets/Main/train.txt", f"{NAMES[1]}\n")
    write(top / "voc/ImageSets/Main/val.txt", f"{NAMES[0]} -1\n")
    write(top / "voc/pairs.txt", "JPEGImages/plain.jpg Annotations/plain.xml\n")
    write(top / "yolo/train.txt", lines("data/images/train/{}.jpg", [*NAMES, "background"]))
    write(top / "yolo/data.yaml", "train: train.txt\nval: ../images/train\nnames: [x, y]\n")
    write(top / "split/wider_val.txt", lines("{}.jpg\n1\n1 2 8 9"))
    coco = {
        "images": [{"id": i, "file_name": f"{name}.jpg"} for i, name in enumerate(NAMES)],
        "annotations": [{"image_id": 1, "category_id": 5, "bbox": [1, 2, 8, 9]}],
        "categories": [{"id": 5, "name": "cat"}],
    }
    write(top / "annotations/train.json", json.dumps(coco))
    write(top / "speech/train.csv", lines("{}.wav,text, {i}"))
    write(top / "speech/parts.csv", "path,start,end,text\n" + lines("clips/{}.wav,1600,4800,a"))
    write(top / "speech/kaldi/wav.scp", lines("u{i} clips/{}.wav"))
    write(top / "speech/kaldi/text", lines("u{i} text {i}"))
    write(top / "speech/tokens.txt", "a\nb\n")


def contents(pipeline):
    """All but where the files are."""
    records = [
        {name: np.asarray(value).tolist() for name, value in record.items() if name != "path"}
        for record in pipeline
    ]
    # Only a listing can count these.
    return records, pipeline.classes, {k: v for k, v in pipeline.info.items() if k != "unlabelled_images"}
