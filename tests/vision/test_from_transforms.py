"""`from_transforms` gives what the composition gives."""

import random

import numpy as np
import pytest
import timm.data
import torch
from compositions import LEVEL, MEAN, STD, V1, V2, drawn_composition, seed, standard, write_photos
from PIL import Image
from support import largest_difference, plain

import headrace as hr
from headrace import vision
from headrace.vision.transforms.runs import first_run, flattened


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def both_ways(composition, path, number):
    results = []
    load = vision.from_transforms(composition, exif=False, background=None)
    for way in (lambda: load(path)["image"], lambda: composition(Image.open(path).convert("RGB"))):
        seed(number)
        results += [np.asarray(way()), (random.random(), np.random.rand(), torch.rand(1).item())]
    ours, our_next, theirs, their_next = results
    assert our_next == their_next and ours.dtype == theirs.dtype
    return ours, theirs


def test_a_sweep_of_crops_flips_and_resizes(photos, either_kernels):
    files = sorted(photos.glob("*/*"))
    for number in range(300):
        composition, level = drawn_composition(number)
        ours, theirs = both_ways(composition, files[number % len(files)], number)
        assert largest_difference(ours, theirs) <= 2.01 * level, (number, composition)


def timms(**options):
    return timm.data.create_transform(48, **options)


BILINEAR = {"interpolation": V1.InterpolationMode.BILINEAR}
OTHERS = {
    "timm's RandAugment": timms(
        is_training=True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic"
    ),
    "timm's, with all ops": timms(is_training=True, auto_augment="rand-m7-n3-p1", interpolation="random"),
    "timm's AutoAugment": timms(is_training=True, auto_augment="original"),
    "timm's jitter": timms(is_training=True),
    "timm's evaluation": timms(crop_pct=0.9, interpolation="bicubic"),
    "timm's border": timms(crop_mode="border"),
    **{
        f"{type(step).__name__} of {t.__name__}": t.Compose(
            [t.RandomResizedCrop(48), step, t.ToTensor(), t.Normalize(MEAN, STD)]
        )
        for t in (V1, V2)
        for step in (
            t.ColorJitter(0.4, 0.4, 0.4, 0.1),
            t.RandomApply([t.ColorJitter(0.4, 0.4)], 0.8),
            t.RandomChoice([t.RandomVerticalFlip(), t.RandomRotation(20, **BILINEAR)]),
            t.RandomOrder([t.RandomHorizontalFlip(), t.RandomAffine(10, (0.1, 0.1), fill=99, **BILINEAR)]),
            t.RandAugment(),
            t.TrivialAugmentWide(**BILINEAR),
            t.AutoAugment(),
        )
    },
    "v2 on tensors": V2.Compose(
        [V2.ToImage(), V2.RandomResizedCrop(48), V2.ToDtype(torch.float32, True), V2.Normalize(MEAN, STD)]
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_ops_are_fused_whole_and_differ_by_little_on_average(photos, name):
    steps = list(flattened(OTHERS[name]))
    assert len(first_run(steps).transforms) == len(steps)
    for number, path in enumerate(sorted(photos.glob("*/*"))):
        ours, theirs = both_ways(OTHERS[name], path, number)
        assert np.abs(ours - theirs).mean() <= 2 * LEVEL, number


class Halving(V1.Normalize):
    def forward(self, tensor):
        return tensor / 2


def test_a_subclass_a_patch_and_a_hook_are_unknown(photos, monkeypatch):
    on_instance, hooked = V1.Normalize(MEAN, STD), V1.Normalize(MEAN, STD)
    on_instance.forward = lambda tensor: tensor + 1
    hooked.register_forward_hook(lambda *given: -given[2])
    for last in (Halving(MEAN, STD), on_instance, hooked, V1.Normalize(MEAN, STD), None):
        if last is None:
            monkeypatch.setattr(V1.Normalize, "forward", lambda _, tensor: tensor * 3)
        composition = V1.Compose([V1.CenterCrop(32), V1.ToTensor(), last or V1.Normalize(MEAN, STD)])
        assert largest_difference(*both_ways(composition, photos / "0/00.jpg", 0)) < 1e-5


def test_an_unknown_transform_gets_the_type_that_it_expects(photos):
    seen = []

    def see(value):
        seen.append(type(value).__name__)
        return value

    steps = [
        see,
        V2.Resize(30),
        see,
        V2.ToImage(),
        see,
        V2.ToPureTensor(),
        see,
        V2.ToPILImage(),
        V2.FiveCrop(8),
    ]
    crops = vision.from_transforms(steps)(photos / "0/00.jpg")["image"]
    assert seen == ["Image", "Image", "Image", "Tensor"]
    assert [(type(crop), crop.shape) for crop in crops] == 5 * [(np.ndarray, (8, 8, 3))]


def test_a_pipeline_is_the_same_inline_in_processes_and_resumed(photos):
    load = vision.from_transforms(standard())
    train = hr.sources.image_folder(photos).shuffle().map(load).batch(4)
    with hr.Loader(train, executor="inline") as loader:
        expected = list(map(plain, loader))
    with hr.Loader(train, workers=2) as loader, hr.Loader(train, workers=1) as resumed:
        batches = iter(loader)
        first = plain(next(batches))
        resumed.load_state_dict(loader.state_dict())
        assert [first, *map(plain, resumed)] == expected
    assert isinstance(load, vision.Load) and first["image"][:2] == ("float32", (4, 3, 48, 48))


def test_files_are_read_by_loads_rules(photos):
    for name in ("0/02.jpg", "0/06.png"):
        ours = vision.from_transforms(V1.RandomHorizontalFlip(0))(photos / name)["image"]
        assert np.array_equal(ours, vision.Load()(photos / name)["image"])


def test_only_what_draws_nothing_is_cached(photos, tmp_path):
    images = hr.sources.image_folder(photos)
    fixed = images.map(vision.from_transforms(V1.Resize((20, 20))))
    for _ in range(2):
        with hr.Loader(fixed.cache(tmp_path / "fixed").batch(24), executor="inline") as loader:
            assert plain(next(iter(loader))) == plain(fixed.batch(24)[0])
    with pytest.raises(ValueError, match=r"random|vary|differ"):
        drawn = images.map(vision.from_transforms(standard())).cache(tmp_path / "drawn")
        with hr.Loader(drawn, executor="inline") as loader:
            list(loader)


def test_bad_input_is_refused(photos):
    with pytest.raises(TypeError, match="takes a composition"):
        vision.from_transforms([V1.ToTensor])
    with pytest.raises(TypeError, match="but not channels"):
        vision.from_transforms(standard(), channels="keep")
    with pytest.raises(ValueError, match="cannot follow from_transforms"):
        vision.from_transforms(standard())({"path": photos / "0/00.jpg", "boxes": np.ones((1, 4))})
    with pytest.raises(vision.ImageError, match="cut off"):
        vision.from_transforms(standard())((photos / "0/00.jpg").read_bytes()[:3000])
