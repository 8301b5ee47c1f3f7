"""Whole recipes: the same on every executor, rank count and resume, and what they are batched by."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from plans import read, resume
from support import largest_difference, notes, photo, plain, save

import headrace as hr
from headrace import vision as v

VIEW = [v.RandomResizedCrop(24), v.Maybe(0.8, v.ColorJitter(0.4, 0.4, 0.2, 0.1)), v.Blur(), v.Normalize()]
RECIPES = {
    "deit": v.Load(
        v.RandomResizedCrop(32, filter="bicubic"),
        v.RandAugment("rand-m9-mstd0.5-inc1"),
        v.Normalize(),
        v.Erase(0.5),
    ),
    "views": v.Load(v.Flip(), v.Views(VIEW, VIEW, [v.RandomCrop(16), v.TrivialAugment()])),
    "mosaic": v.Load(v.During([0], v.Mosaic(48)), v.Affine(48, degrees=5), v.Hsv(), v.Flip()),
    "blend": v.Load(
        v.Blend(), v.ColorJitter.ssd(), v.Expand(), v.IoUCrop(), v.Resize(v.PerBatch(range(16, 49, 8)))
    ),
    "jitter": v.Load(v.ScaleJitter(48), v.RandomCrop(48, pad=True), v.Flip()),
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    paths = [save(folder / f"{n}.{'png' if n == 4 else 'jpg'}", photo(60 + 20 * n, 90, n)) for n in range(12)]
    objects = {"boxes": np.float32([[9, 9, 50, 40]]), "masks": [[[9, 9, 50, 9, 30, 40]]]}
    objects |= {"keypoints": np.float32([[[20, 20, 2], [40, 20, 2]]]), "flip_order": np.array([1, 0])}
    return lambda name: [
        {"path": path, "label": n}
        | ({} if name in ("deit", "views") else objects | {"labels": np.array([n])})
        for n, path in enumerate(paths)
    ]


@pytest.mark.parametrize("name", RECIPES)
def test_every_executor_resume_and_world_size(records, name):
    batches = hr.Pipeline(records(name)).shuffle().repeat(1 + (name == "deit")).map(RECIPES[name]).batch(4)
    plan = batches.map(v.Mix(12)) if name == "deit" else batches
    expected, states = read(hr.Loader(plan, executor="inline"))
    assert expected[: len(plan)] == list(map(plain, plan))  # which is made sample by sample
    for executor in ("threads", "processes"):
        with hr.Loader(plan, executor=executor, workers=2, memory="16MiB") as loader:
            for step, state in enumerate(states):
                resume(loader, state)
                assert read(loader)[0] == expected[step:], (executor, step)
    ranks = zip(*(hr.Loader(batches, rank=rank, world_size=3) for rank in range(3)), strict=True)
    shared = [
        plain({key: batch[key] for key in batch if key != "is_padding"}) for step in ranks for batch in step
    ]
    assert shared == list(map(plain, hr.Loader(batches)))


def test_repeats_draw_anew_and_sizes_change_by_batch(records):
    samples = list(hr.Pipeline(records("deit")).shuffle().repeat(3).map(RECIPES["deit"]))
    assert [s["label"] for s in samples[::3]] == [s["label"] for s in samples[2::3]] and len(samples) == 36
    assert len({sample["image"].tobytes() for sample in samples}) == 36
    assert (
        len(
            {
                batch["image"].shape
                for batch in hr.Loader(hr.Pipeline(records("blend")).map(RECIPES["blend"]).batch(2))
            }
        )
        > 2
    )


def test_partners_come_from_the_same_split_cache_or_run(records, tmp_path):
    mosaic, part = v.Load(v.Mosaic(32)), hr.Pipeline(records("mosaic"))[3:7]
    streamed = hr.Stream(lambda: records("mosaic")[3:7])
    for plan in (
        part,
        part.map(v.Load(v.Resize(40))).cache(tmp_path),
        part.map(lambda record: record),
        streamed,
    ):
        samples = list(hr.Loader(plan.map(mosaic)))
        labels = [set(sample["labels"].tolist()) for sample in samples]
        assert [sample["label"] for sample in samples] == [3, 4, 5, 6]
        assert set.union(*labels) == {3, 4, 5, 6} and max(map(len, labels)) > 1


def test_a_bad_partner_is_named(records):
    plan = hr.Pipeline([records("deit")[0], {"path": "gone.jpg"}]).map(v.Load(v.Mosaic(32)))
    with pytest.raises(FileNotFoundError, match=r"gone\.jpg") as caught:
        list(hr.Loader(plan))
    assert "failed on index 0" in notes(caught.value)


def test_collations_for_unequal_sizes(records):
    loaded = hr.Pipeline(records("jitter")).map(v.Load(v.Resize(45, max_size=60)))
    images, targets = loaded.batch(6, collate=v.Targets())[0]
    assert np.array_equal(images[5], loaded[5]["image"].transpose(2, 0, 1) / np.float32(255))
    assert targets[5]["labels"].tolist() == [6] and targets[5]["masks"].shape == (1, 60, 33)
    batch = loaded.batch(6, collate=v.PadImages(multiple=32))[0]
    assert (batch["image"].shape, batch["masks"].shape) == ((6, 64, 64, 3), (6, 1, 64, 64))
    assert (
        np.array_equal(batch["image"][5, :60, :33], loaded[5]["image"])
        and not batch["image"][5, :, 33:].any()
    )
    assert batch["image_size"][5].tolist() == [60, 33]


def test_a_trace_gives_the_batch_and_its_draws(records, capsys):
    for plan in (hr.Pipeline(records("deit")).shuffle(), hr.Stream(lambda: records("deit")).shuffle(5)):
        loader = hr.Loader(plan.map(RECIPES["deit"]).batch(4).map(v.Mix(12)), seed=3)
        loader.set_epoch(2)
        expected, state = list(loader)[1], loader.state_dict()
        assert plain(loader.trace(epoch=2, step=1)) == plain(expected) and loader.state_dict() == state
        text = capsys.readouterr().out
        assert text.count("RandomResizedCrop: ") == 4 and "Mix: " in text
        assert sorted(expected["path"], key=text.index) == expected["path"]
    with pytest.raises(IndexError, match="no step 3"):
        hr.Loader(hr.Pipeline(range(6)).batch(2)).trace(0, 3)


@pytest.mark.parametrize(
    ("name", "dtype", "bands"),
    [
        ("a.png", "u1", 1),
        ("a.png", "u1", 4),
        ("a.png", "u2", 1),
        ("a.tif", "f4", 1),
        ("a.tif", "u2", 3),
        ("a.tif", "i2", 7),
    ],
)
def test_other_bands_and_types_are_kept(tmp_path, name, dtype, bands):
    values = (np.random.default_rng(0).random((20, 30, bands)) * (255 if dtype == "u1" else 9000)).astype(
        dtype
    )
    if name == "a.tif":
        tifffile.imwrite(
            tmp_path / name,
            values.squeeze(),
            photometric="rgb" if bands == 3 else "minisblack",
            planarconfig="contig" if bands > 1 else None,
        )
    else:
        save(tmp_path / name, values.squeeze())
    for sample in (tmp_path / name, (tmp_path / name).read_bytes(), values):
        assert plain(v.Load(v.Flip(1), channels="keep")(sample)["image"]) == plain(values[:, ::-1].copy())
    resized = v.Load(v.Resize(10), v.Normalize(0, 1, full_scale=1), channels="keep")(tmp_path / name)["image"]
    expected = Image.fromarray(np.float32(values[..., -1])).resize((15, 10), Image.Resampling.BILINEAR)
    assert resized.shape == (bands, 10, 15) and largest_difference(resized[-1], expected) <= 0.5
    with pytest.raises(TypeError, match="Hsv needs 8-bit RGB"):
        v.Load(v.Hsv(), channels="keep")(tmp_path / name)


@pytest.mark.parametrize("bands", [4, 6])
def test_no_band_is_dropped_in_silence(tmp_path, bands):
    tifffile.imwrite(
        tmp_path / "a.tif", np.ones((9, 9, bands), "u1"), photometric="rgb", extrasamples=[0] * (bands - 3)
    )
    with pytest.raises(v.ImageError, match='channels="keep"'):
        v.Load()(tmp_path / "a.tif")
    assert v.Load(channels="keep")(tmp_path / "a.tif")["image"].shape == (9, 9, bands)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: v.Load(v.Erase()), "after Normalize"),
        (lambda: v.Load(v.Views(VIEW), v.Flip()), "must be Load's last"),
        (lambda: v.Load(abs, v.Mosaic(64)), "before any function"),
        (lambda: v.Maybe(0.5, abs), "hr.rng"),
        (lambda: v.RandAugment("rand-m9-w0"), "with m, n, p"),
        (lambda: v.Mix(3)({"image": np.zeros((2, 3, 4, 4), "f"), "label": np.array([0, 3])}), "from 0 to 2"),
        (lambda: v.Load(v.Mosaic(64))("a.jpg"), "needs 4 records"),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
