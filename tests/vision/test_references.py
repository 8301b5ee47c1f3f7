"""Each op against the library whose recipes it serves: at fixed parameters, and in what it draws."""

import random
import re
from collections import Counter, defaultdict

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import beta, ks_2samp, kstest
from support import largest_difference, photo
from timm.data import Mixup, auto_augment, random_erasing
from torchvision import transforms
from torchvision.transforms import v2

import headrace as hr
from headrace import vision as v
from headrace.core.keys import Draws
from headrace.vision.ops import policies
from headrace.vision.ops.basic import Op
from headrace.vision.render import kernels
from headrace.vision.render.kernels import _native, fallback
from headrace.vision.render.kernels.types import FILTERS
from headrace.vision.render.program import Picture
from headrace.vision.render.recipe import Recipe

PIXELS = photo(90, 123) // 4 * 3 + 20
IMAGE, FILL = Image.fromarray(PIXELS), (124, 116, 104)
TIMMS = {
    "invert": (auto_augment.invert, [0], 0),
    "solarize": (auto_augment.solarize, [0, 26, 178.5, 256], 0),
    "solarize add": (auto_augment.solarize_add, [0, 99, 128], 0),
    "posterize": (auto_augment.posterize, [0, 1, 4, 8], 0),
    "autocontrast": (auto_augment.auto_contrast, [0], 0),
    "equalize": (auto_augment.equalize, [0], 0),
    "brightness": (auto_augment.brightness, [0.1, 1.9], 2),
    "contrast": (auto_augment.contrast, [0.1, 1.9], 2),
    "saturation": (auto_augment.color, [0, 1.9], 2),
    "sharpness": (auto_augment.sharpness, [0.1, 1.9], 2),
}
WARPS = {
    "rotate": (auto_augment.rotate, -27.0),
    "shear x": (auto_augment.shear_x, 0.271),
    "shear y": (auto_augment.shear_y, -0.271),
    "translate x": (auto_augment.translate_x_abs, 31.4),
    "translate y": (auto_augment.translate_y_abs, -20.7),
}


class Fixed(Op):
    def __init__(self, name, amount, filter=0):
        self.plan = lambda recipe, _: policies.change(recipe, name, amount, filter, FILL)

    def plan(self, recipe, draws):
        raise NotImplementedError


def apply(*ops, image=PIXELS):
    return v.Load(*ops)(image)["image"]


def logs(op, count=3000, size=(90, 123)):
    for key in range(count):
        recipe = Recipe(Picture(*size))
        recipe.log, recipe.another = [], lambda: Recipe(Picture(*size))
        (op.numbers if isinstance(op, v.Erase) else op.plan)(recipe, Draws(hr.core.keys.derive(key)))
        yield recipe.log


def numbers_in(op, **options):
    found = ([float(n) for n in re.findall(r"-?\d+\.?\d*", " ".join(log))] for log in logs(op, **options))
    return np.array([row for row in found if row])


def are_alike(ours, theirs):
    return ks_2samp(ours, theirs).pvalue > 1e-4


@pytest.fixture(autouse=True)
def seeded():
    random.seed(0), np.random.seed(0), torch.manual_seed(0)


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize("name", TIMMS)
def test_changes_of_colour(name):
    reference, amounts, tolerance = TIMMS[name]
    for amount in amounts:
        expected = reference(IMAGE, *[amount][: name not in ("invert", "autocontrast", "equalize")])
        assert largest_difference(apply(Fixed(name, amount)), expected) <= tolerance, amount


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize("filter", range(3))
@pytest.mark.parametrize("name", WARPS)
def test_warps(name, filter):
    reference, amount = WARPS[name]
    expected = reference(IMAGE, amount, resample=Image.Resampling[FILTERS[filter].upper()], fillcolor=FILL)
    difference = np.abs(apply(Fixed(name, amount, filter)).astype(int) - expected)
    assert difference.max() <= 2 if filter else difference.any(axis=2).mean() < 0.01


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize(("sigma", "size"), [(0.1, 9), (0.7, 9), (2, 9), (2, None), (9, 23)])
def test_blur(sigma, size):
    expected = v2.functional.gaussian_blur(IMAGE, [size or 13] * 2, [float(sigma)] * 2)
    assert largest_difference(apply(v.Blur(sigma, size)), expected) <= 1


@pytest.mark.usefixtures("either_kernels")
def test_grey_solarize_and_hsv():
    assert largest_difference(apply(v.Grey()), IMAGE.convert("L").convert("RGB")) <= 1
    assert largest_difference(apply(v.Solarize(128)), v2.functional.solarize(IMAGE, 128)) == 0
    for hue, saturation, value in ((0.015, 1.7, 0.6), (-0.3, 0.3, 1.4), (1, 0, 1), (0.5, 900, 900)):
        h, s, level = cv2.split(cv2.cvtColor(PIXELS / np.float32(255), cv2.COLOR_RGB2HSV))
        changed = cv2.merge([(h + 360 * hue) % 360, (s * saturation).clip(0, 1), (level * value).clip(0, 1)])
        op = v.Hsv(*([amount] * 2 for amount in (hue, saturation, value)))
        assert largest_difference(apply(op), 255 * cv2.cvtColor(changed, cv2.COLOR_HSV2RGB)) <= 1


@pytest.mark.usefixtures("either_kernels")
@pytest.mark.parametrize(("scale", "degrees", "shear"), [(1, 0, 0), (1.37, 0, 0), (1.2, 21, 0), (1.1, -8, 9)])
def test_affine(scale, degrees, shear):
    tangent = np.tan(np.radians(shear))
    linear = np.array([[1, tangent], [tangent, 1]]) @ cv2.getRotationMatrix2D((0, 0), degrees, scale)[:, :2]
    # OpenCV counts from the middle of the first pixel.
    matrix = np.c_[linear, 0.57 * 140 - 0.5 - linear @ (123 / 2 - 0.5, 90 / 2 - 0.5)]
    expected = cv2.warpAffine(PIXELS, matrix, (140, 140), borderValue=(114,) * 3)
    cover = cv2.warpAffine(np.ones((90, 123), "f"), matrix, (140, 140))
    found = apply(v.Affine(140, *([amount] * 2 for amount in (0.07, scale, degrees, shear))))
    assert largest_difference(found[cover > 0.999], expected[cover > 0.999]) <= 2
    assert (found[cover == 0] == 114).all()


@pytest.mark.usefixtures("either_kernels")
def test_a_mosaic_and_a_blend_are_their_canvases():
    images = [photo(*size, seed) for seed, size in enumerate([(30, 40), (100, 50), (64, 64), (20, 128)])]
    records = [{"image": image, "boxes": [[0, 0, *image.shape[1::-1]]]} for image in images]
    sample = v.Load(v.Mosaic(64))(records)
    (x, y), canvas = sample["boxes"][0, 2:].astype(int), Image.new("RGB", (128, 128), (114,) * 3)
    for corner, (image, size) in enumerate(
        zip(images, [(64, 48), (32, 64), (64, 64), (64, 10)], strict=True)
    ):
        place = x - size[0] * (corner % 2 == 0), y - size[1] * (corner < 2)
        canvas.paste(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR), place)
    assert largest_difference(sample["image"], canvas) <= 1
    sample, expected = v.Load(v.Blend())(records[:2]), np.zeros((100, 50, 3))
    expected[:30, :40] = images[0] * sample["box_weights"][0]
    assert largest_difference(sample["image"], expected + images[1] * sample["box_weights"][1]) <= 1


def test_vector_plain_and_fallback_kernels_agree(monkeypatch):
    ops = [
        v.RandAugment("rand-m9-n3-p1-inc1", filter="bicubic"),
        v.Hsv(),
        v.Blur(),
        v.Normalize(),
        v.Erase(1),
    ]
    samples = hr.Pipeline([PIXELS] * 40).map(v.Load(*ops)).batch(40)
    _native.use_vectors(False)
    plain = [sample["image"] for sample in hr.Pipeline([PIXELS] * 40).map(v.Load(*ops))]
    _native.use_vectors(True)
    assert np.array_equal(samples[0]["image"], plain)
    erased = hr.Pipeline([PIXELS]).map(v.Load(v.Normalize(), v.Erase(1)))
    expected = erased[0]["image"]
    monkeypatch.setattr(kernels, "run", fallback.run)
    assert largest_difference(erased[0]["image"], expected) < 1e-5


def drawn_by(op):
    drawn = defaultdict(list)
    for entry in (entry for log in logs(op) for entry in log):
        name, _, amount = entry.rpartition(" ")
        drawn[name.replace(" ", "")].append(float(amount))
    return drawn


def assert_same_draws(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, amounts in theirs.items():
        assert abs(len(ours[name]) - len(amounts)) < 5 * (2 * len(amounts)) ** 0.5, name
        assert are_alike(ours[name], [float(f"{amount:.3g}") for amount in amounts]), name


@pytest.mark.parametrize("config", ["rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101-p0.8"])
def test_timms_rand_augment_draws(config):
    reference, theirs = auto_augment.rand_augment_transform(config, {"img_mean": FILL}), defaultdict(list)
    for op in reference.ops:
        name = re.sub("increasing|rel", "", op.name.lower()).replace("color", "saturation")
        side = {"translatex": 123, "translatey": 90}.get(name, 1)
        op.aug_fn = lambda _, amount=0, name=name, side=side, **__: theirs[name].append(amount * side)
    for _ in range(3000):
        reference(None)
    assert_same_draws(drawn_by(v.RandAugment(config)), theirs)


@pytest.mark.parametrize("kind", ["rand", "trivial"])
def test_torchvisions_policies_draw(kind, monkeypatch):
    def note(image, name, amount, **_):
        is_factor = name in ("Color", "Brightness", "Contrast", "Sharpness")
        amount = int(amount) if name.startswith("Translate") else amount + is_factor
        theirs[name.lower().replace("color", "saturation")].append(amount)
        return image

    theirs = defaultdict(list)
    monkeypatch.setattr(transforms.autoaugment, "_apply_op", note)
    reference = transforms.RandAugment(2, 9) if kind == "rand" else transforms.TrivialAugmentWide()
    for _ in range(3000):
        reference(IMAGE)
    assert_same_draws(
        drawn_by(v.RandAugment(ops=2, magnitude=9) if kind == "rand" else v.TrivialAugment()), theirs
    )


def test_erase_draws_as_timms_does():
    reference, theirs = random_erasing.RandomErasing(0.5, mode="pixel", device="cpu"), []
    for _ in range(2000):
        if len(found := np.argwhere(reference(torch.zeros(1, 40, 50))[0].numpy())):
            theirs.append([*(np.ptp(found, axis=0) + 1)[::-1], *found[0][::-1]])
    ours = numbers_in(v.Erase(0.5), count=2000, size=(40, 50))
    assert abs(len(ours) - len(theirs)) < 120 and all(map(are_alike, ours.T, np.transpose(theirs)))
    noise = hr.Pipeline([0 * PIXELS]).map(v.Load(v.Normalize(0, 1), v.Erase(1, (0.3, 0.3))))[0]["image"]
    assert kstest(noise[noise != 0], "norm").pvalue > 1e-4


def test_mix_draws_and_mixes_as_timms_does():
    images = np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1) * np.ones((3, 16, 20), np.float32)
    batches = hr.Pipeline([{"image": images, "label": np.arange(4)}] * 1500).map(v.Mix(5, 0.8, 1.0, 0.1))
    reference, ours, theirs = Mixup(0.8, 1.0, num_classes=5), [], []
    for batch in batches:
        own = (batch["label"][0, 0] - 0.02) / 0.9
        assert np.allclose(
            batch["image"].mean(axis=(1, 2, 3)),
            own * np.arange(4) + (1 - own) * np.arange(4)[::-1],
            atol=1e-4,
        )
        mixed, label = reference(torch.tensor(images), torch.arange(4))
        for drawn, image, shares in (
            (ours, batch["image"], batch["label"]),
            (theirs, mixed.numpy(), label.numpy()),
        ):
            drawn.append(
                [shares[0, 0].round(4), shares[0, 4].round(4), image[0].std().round(4), image[0, 0, 0, 0]]
            )
    assert all(map(are_alike, np.transpose(ours), np.transpose(theirs))) and images[1].min() == 1


def test_sizes_and_places_are_drawn_as_the_references_draw_them():
    jitter, crop = v2.ScaleJitter((200, 200), (0.1, 2)), v2.RandomCrop(100, pad_if_needed=True)
    draw = "make_params" if hasattr(jitter, "make_params") else "_get_params"  # as in torchvision 0.19
    jitter, crop = getattr(jitter, draw), getattr(crop, draw)
    theirs = [jitter([IMAGE])["size"][::-1] for _ in range(2000)]
    assert all(map(are_alike, numbers_in(v.ScaleJitter(200)).T, np.transpose(theirs)))
    theirs = [[drawn["left"], drawn["top"]] for drawn in (crop([IMAGE]) for _ in range(2000))]
    assert all(map(are_alike, numbers_in(v.RandomCrop(100, pad=True))[:, -2:].T, np.transpose(theirs)))
    for size, longest in ((80, 133), (80, 100), (200, 201)):
        assert (
            apply(v.Resize(size, max_size=longest)).shape[1::-1]
            == v2.Resize(size, max_size=longest)(IMAGE).size
        )
    assert largest_difference(apply(v.CenterCrop((101, 60), pad=True)), v2.CenterCrop((101, 60))(IMAGE)) == 0
    assert kstest(numbers_in(v.Blend(1.5))[:, 0], beta(1.5, 1.5).cdf).pvalue > 1e-4
    # Ultralytics' ranges
    for drawn, ranges in (
        (numbers_in(v.Mosaic(640)), [(320, 960)] * 2),
        (
            numbers_in(v.Affine(640, degrees=10, shear=20)),
            [(0.5, 1.5), (-10, 10), (-20, 20), (-20, 20), (256, 384), (256, 384)],
        ),
        (numbers_in(v.Hsv(0.15)), [(-0.15, 0.15), (0.3, 1.7), (0.6, 1.4)]),
    ):
        for values, (low, high) in zip(drawn.T, ranges, strict=False):
            assert kstest(values, "uniform", (low, high - low)).pvalue > 1e-4


def test_choices():
    op = v.OneOf(v.Grey(), [v.Maybe(0.25, v.Solarize(), v.Grey())])
    counts = Counter(len(log) for log in logs(op))
    assert np.allclose([counts[2], counts[1], counts[5]], [1500, 1125, 375], atol=110)
    loader = hr.Loader(hr.Pipeline([PIXELS]).map(v.Load(v.During(range(1, 3), v.Resize((5, 5))))))
    assert [len(next(iter(loader))["image"]) for _ in range(4)] == [90, 5, 5, 90]
