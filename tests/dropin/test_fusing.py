"""`fuse=True` and `--fuse` give the original's batches, to within rounding or exactly."""

import copy
import pickle
import re
import shutil

import numpy as np
import paddle
import pytest
import timm.data
import torch
from compositions import LEVEL, V1, V2, P, blurred, drawn_composition, seed, standard, write_photos
from PIL import Image, ImageDraw, ImageOps
from support import largest_difference, run_command
from torch.utils import data
from torchvision import datasets, tv_tensors

import headrace.paddle
import headrace.torch
from headrace.dropin.fusing import findings


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


class HandWritten(data.Dataset):
    def __init__(self, root, read):
        self.paths, self.read = sorted(root.glob("*/*")), read

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.read(self.paths[index]), index


def compare(dataset, original=data.DataLoader, drop_in=headrace.torch.DataLoader, epochs=2, **options):
    """The largest difference in the images, and the report."""
    options = {"batch_size": 4, "shuffle": True} | options
    loaders, runs = (original(dataset, **options), drop_in(dataset, fuse=True, **options)), []
    for loader in loaders:
        seed(0)
        runs.append([(np.asarray(x), np.asarray(y), type(x)) for _ in range(epochs) for x, y in loader])
    assert [(x.dtype, y.tolist(), kind) for x, y, kind in runs[0]] == [
        (x.dtype, y.tolist(), kind) for x, y, kind in runs[1]
    ]
    meter = loaders[1]._driver_type.of(loaders[1]).resources.meter
    largest = max(largest_difference(ours[0], theirs[0]) for ours, theirs in zip(*runs, strict=True))
    return largest, "\n".join(findings.report([meter], True))


@pytest.mark.parametrize(("workers", "lasting"), [(0, False), (2, False), (2, True)])
def test_folders_and_their_subsets_and_concatenations(photos, workers, lasting):
    folder, timms = datasets.ImageFolder(photos, standard()), timm.data.ImageDataset(str(photos))
    timms.transform = standard(V2)
    dataset = data.ConcatDataset([data.Subset(folder, range(3, 23)), timms])
    largest, report = compare(dataset, num_workers=workers, persistent_workers=lasting)
    assert 0 < largest <= 2.01 * LEVEL
    assert re.fullmatch(
        "headrace: fused RandomResizedCrop, .*, Normalize; .* by [012] of 255 at most", report
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_paddles_folder(photos, workers):
    dataset = paddle.vision.datasets.DatasetFolder(photos, transform=standard(P))
    loaders = 2 * [headrace.paddle.DataLoader]
    largest, report = compare(dataset, *loaders, num_workers=workers)
    assert 0 < largest <= 2.01 * LEVEL and report.startswith("headrace: fused")


def test_a_sweep_of_compositions(photos):
    for number in range(40):
        composition, level = drawn_composition(number)
        dataset = HandWritten(photos, lambda path, t=composition: np.asarray(t(rgb(path))).copy())
        largest, report = compare(dataset)
        assert largest <= 2.01 * level and "fused" in report and "went back" not in report, (number, report)


def test_timms_own_loader(photos):
    def batches():
        seed(0)
        options = {"is_training": True, "auto_augment": "rand-m9", "device": torch.device("cpu")}
        loader = timm.data.create_loader(
            timm.data.ImageDataset(str(photos)), (3, 32, 32), 4, **options
        ).loader
        return loader.dataset, {"collate_fn": loader.collate_fn}

    dataset, options = batches()
    report = compare(dataset, **options)[1]
    assert "fused RandomResizedCropAndInterpolation, RandomHorizontalFlip, RandAugment" in report
    assert "left" not in report and "went back" not in report


def drawn_on(image):
    ImageDraw.Draw(image).rectangle((5, 5, 60, 60), "red")
    return image


def with_a_pixel_set(image):
    image.putpixel((3, 3), (1, 2, 3))
    return image


def drafted(path):
    image = Image.open(path)
    image.draft("RGB", (50, 50))
    return image.convert("RGB")


def shrunk(image):
    image.thumbnail((60, 60))
    return image


def rgb(path):
    return Image.open(path).convert("RGB")


def after_closing(path):
    with Image.open(path) as file:
        file.convert("RGB")
    return file.convert("RGB")


BEFORE = {
    "turned upright": lambda path: ImageOps.exif_transpose(rgb(path)),
    "resized": lambda path: rgb(path).resize((70, 70)),
    "cropped": lambda path: rgb(path).crop((3, 3, 70, 70)),
    "drawn on": lambda path: drawn_on(rgb(path)),
    "a pixel set": lambda path: with_a_pixel_set(rgb(path)),
    "through NumPy": lambda path: Image.fromarray(np.asarray(rgb(path))[::-1]),
    "pickled": lambda path: pickle.loads(pickle.dumps(rgb(path))),
    "copied": lambda path: copy.deepcopy(rgb(path)),
    "drafted": lambda path: shrunk(drafted(path)),
    "grey": lambda path: rgb(path).convert("L").convert("RGB"),
    "the file, once closed": after_closing,
}


@pytest.mark.parametrize("name", BEFORE)
def test_an_image_that_is_used_before_its_transforms_gives_exactly_the_original(photos, name):
    transform = standard()
    largest, report = compare(HandWritten(photos, lambda path: transform(BEFORE[name](path))))
    assert (
        largest == 0
        and report == "headrace: left a composition that is given an image that was used or changed"
    )


@pytest.mark.parametrize("use", ["later", "kept"])
def test_so_does_one_that_is_used_afterwards_or_kept(photos, use):
    transform, kept = standard(), []

    def read(path):
        result = transform(image := rgb(path))
        return result + np.asarray(image).mean() if use == "later" else kept.append(image) or result

    with pytest.warns(UserWarning, match="went back to the original transforms"):
        largest, report = compare(HandWritten(photos, read))
    assert largest == 0 and report.endswith("uses or keeps its image besides transforming it")
    assert all(type(image) is Image.Image for image in kept)


def test_two_views_a_size_and_a_file_that_is_never_converted(photos):
    transform = standard()

    def read(path):
        image = opened(path)
        return torch.stack([transform(image), transform(image) + image.width])

    largest, report = compare(HandWritten(photos, read))
    assert 0 < largest <= 2.01 * LEVEL and "fused" in report and "went back" not in report


def cut_out(image):
    left = np.random.randint(60)
    ImageDraw.Draw(image).rectangle((left, 0, left + 20, 80), "red")
    return image


def shifted_by_name(image):
    return image.rotate(30 * hasattr(image, "filename"))


def opened(path):
    return file if (file := Image.open(path)).mode == "RGB" else file.convert("RGB")


BY_TYPE = {Image.Image: 99, tv_tensors.Image: 200}
SAME_OBJECTS = {
    "drawn on in place": (rgb, [V1.RandomHorizontalFlip(), cut_out, V1.CenterCrop(80), V1.ToTensor()]),
    "a file's own attributes": (
        opened,
        [V1.RandomVerticalFlip(), shifted_by_name, V1.CenterCrop(80), V1.ToTensor()],
    ),
    "a fill by type": (rgb, [V2.RandomCrop(160, pad_if_needed=True, fill=BY_TYPE), V2.ToImage()]),
    "a tensor's fill": (rgb, [V2.ToImage(), V2.RandomCrop(160, pad_if_needed=True, fill=BY_TYPE)]),
    "ids in a mask": (rgb, [V1.CenterCrop(80), V1.PILToTensor(), V1.ConvertImageDtype(torch.float32)]),
}


@pytest.mark.filterwarnings("ignore:.*went back")
@pytest.mark.parametrize("name", SAME_OBJECTS)
def test_transforms_meet_the_same_objects_and_values(photos, name):
    read, transform = SAME_OBJECTS[name][0], V2.Compose(SAME_OBJECTS[name][1])

    def views(path):
        assert type(rgb(path)) is Image.Image
        return torch.stack([transform(image := read(path)), transform(image)])

    assert compare(HandWritten(photos, views))[0] == 0


def test_a_difference_brings_the_original_back(photos, monkeypatch):
    monkeypatch.setattr(V1.functional, "to_tensor", lambda image: V1.functional.pil_to_tensor(image) / 200)
    with pytest.warns(UserWarning, match="went back"):
        largest, report = compare(datasets.ImageFolder(photos, standard()), num_workers=2)
    assert largest == 0 and "fused Random" not in report
    assert re.search(r"since RandomResizedCrop, .* differed by up to \d+ levels when fused", report)


def test_an_unknown_transform_runs_once_a_sample_and_is_named(photos):
    calls = []

    class Mine(V1.CenterCrop):
        def forward(self, image):
            calls.append(image.size)
            return super().forward(image)

    steps = [V1.RandomResizedCrop(40), Mine(32), blurred, V1.ToTensor(), V1.RandomErasing()]
    report = compare(datasets.ImageFolder(photos, V1.Compose(steps)), epochs=1)[1]
    assert len(calls) == 2 * 24
    for line in (
        "fused ToTensor",
        "Mine, which is a subclass",
        "blurred, which is your own",
        "RandomErasing",
    ):
        assert line in report


def test_damaged_files_fail_or_pass_where_they_did(photos, tmp_path):
    root, transform = shutil.copytree(photos, tmp_path / "damaged"), standard()
    for number, path in enumerate(sorted(root.glob("*/*.jpg"))):
        file = path.read_bytes()
        middle = len(file) // 2
        forms = file[:middle], file[:-2], file[:middle] + bytes(200) + file[middle + 200 :], file
        path.write_bytes(forms[number % 4])

    def read(path):
        try:
            image = rgb(path)
        except OSError:
            return torch.zeros(3, 48, 48)
        return transform(image)

    assert 0 < compare(HandWritten(root, read))[0] <= 2.01 * LEVEL


def test_a_change_to_the_transforms_between_epochs_counts(photos):
    dataset = datasets.ImageFolder(photos, standard())
    loader = headrace.torch.DataLoader(dataset, 24, fuse=True)
    assert next(iter(loader))[0].shape[-1] == 48
    dataset.transform.transforms[0].size = 20, 20
    assert next(iter(loader))[0].shape[-1] == 20
    assert type(rgb(photos / "0/00.jpg")) is Image.Image


SCRIPT = """
import sys, torch, torchvision
from torchvision import transforms as T
if __name__ == "__main__":
    steps = T.Compose([T.RandomResizedCrop(32), T.ToTensor()])
    folder = torchvision.datasets.ImageFolder(sys.argv[1], steps)
    list(torch.utils.data.DataLoader(folder, 4, num_workers=1, multiprocessing_context=sys.argv[2]))
"""


def test_the_commands_report(photos, tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    fused = run_command("-m", "headrace", "run", "--fuse", script, photos, "spawn")
    assert "headrace: fused RandomResizedCrop, ToTensor; where compared" in fused.stderr
    plain = run_command("-m", "headrace", "run", script, photos, "fork")
    assert re.search(r"s \(\d+% of loading\) went to transforms that --fuse can speed up", plain.stderr)


def test_a_pretrained_network_sees_the_same(real_data):
    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"its weights cannot be had: {error}")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    dataset = HandWritten(real_data, lambda path: transform(rgb(path)))
    dataset.paths = sorted((real_data / "photos").glob("*.JPEG"))
    # The first samples are the original's.
    dataset.paths = dataset.paths[:8] + dataset.paths
    with torch.inference_mode():
        theirs, ours = (
            torch.cat([model(images).argmax(1) for images, _ in loader])[8:]
            for loader in (data.DataLoader(dataset, 16), headrace.torch.DataLoader(dataset, 16, fuse=True))
        )
    assert len(ours) > 100 and (ours == theirs).float().mean() >= 0.99
