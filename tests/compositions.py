"""Other libraries' compositions, for the tests of `from_transforms` and of fusing."""

import random

import numpy as np
import torch
from paddle.vision import transforms as P
from PIL import Image, ImageFilter
from support import photo, save
from torchvision import transforms as V1
from torchvision.transforms import v2 as V2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# One level of 255, after Normalize.
LEVEL = 1 / 255 / min(STD)


def seed(number):
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def standard(t=V1, side=48):
    return t.Compose(
        [t.RandomResizedCrop(side), t.RandomHorizontalFlip(), t.ToTensor(), t.Normalize(MEAN, STD)]
    )


def write_photos(root):
    """Two classes, with the kinds of file that real sets hold."""
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds = [
        ("jpg", "RGB", {"quality": 95, "subsampling": 0}),
        ("jpg", "RGB", {}),
        ("jpg", "RGB", {"exif": turned}),
        ("jpg", "RGB", {"progressive": True}),
        ("jpg", "L", {}),
        ("jpg", "CMYK", {}),
        ("png", "RGBA", {}),
        ("png", "P", {}),
    ]
    for number in range(24):
        suffix, mode, options = kinds[number % len(kinds)]
        image = Image.fromarray(
            photo(*((900, 1200) if number == 1 else (90 + 7 * number, 200 - number)), number)
        )
        if mode == "RGBA":
            image.putalpha(Image.fromarray(photo(image.height, image.width)[..., 0]))
        save(root / str(number % 2) / f"{number:02}.{suffix}", image.convert(mode), **options)
    return root


def blurred(image):
    assert type(image) is Image.Image
    return image.filter(ImageFilter.BoxBlur(random.random()))


def halved(tensor):
    return tensor * 0.5


def drawn_composition(number):
    """Crops, flips and resizes of one library, with functions of our own among them. Also its unit."""
    rng = random.Random(number)
    t, filter = rng.choice([V1, V2, P]), rng.choice(["bilinear", "bicubic", "lanczos", "nearest"])
    how = {"interpolation": filter if t is P else V1.InterpolationMode(filter)}
    middle = [
        t.RandomResizedCrop(64, **how),
        t.Resize(70, **how),
        t.Resize((66, 80), **how),
        t.CenterCrop(60),
        t.CenterCrop(100),
        t.RandomCrop(56, padding=4, pad_if_needed=True),
        t.RandomHorizontalFlip(),
        t.RandomVerticalFlip(),
        t.Compose([t.RandomHorizontalFlip()]),
        blurred,
    ]
    steps = [*rng.sample(middle, rng.randrange(4)), rng.choice([t.RandomCrop(48), t.RandomResizedCrop(48)])]
    endings = [([t.ToTensor()], 1 / 255), ([t.ToTensor(), t.Normalize(MEAN, STD), halved], LEVEL / 2)]
    if t is P:
        endings += [([P.Transpose(), P.Normalize(127.5, 127.5)], 1 / 127.5), ([P.Transpose()], 1)]
        endings += [([P.Normalize(100, 50, "HWC"), P.Transpose()], 1 / 50), ([P.ToTensor("HWC")], 1 / 255)]
    else:
        endings += [([t.PILToTensor(), t.RandomVerticalFlip(), t.ConvertImageDtype(torch.float32)], 1 / 255)]
        endings += [([t.ToTensor(), t.RandomErasing(), t.Normalize(MEAN, STD)], LEVEL), ([np.array], 1)]
    if t is V2:
        floats = V2.ToDtype(torch.float32, scale=True), V2.Normalize(MEAN, STD), V2.ToPureTensor()
        endings += 2 * [([V2.ToImage(), V2.RandomCrop(40), *floats], LEVEL)]
    ending, level = rng.choice(endings)
    return t.Compose(steps + ending), level
