"""`Normalize(on_device=True)` against the host's way."""

import json

import numpy as np
import pytest
from support import largest_difference, photo, plain, save

import headrace as hr
from headrace.core.nest import leaves, map_leaves
from headrace.core.tensors import as_numpy, is_tensor
from headrace.vision import (
    Erase,
    Flip,
    Load,
    Mix,
    Mosaic,
    Normalize,
    PadImages,
    RandomResizedCrop,
    Resize,
    Views,
)

FRAMEWORKS = "numpy", "torch", "paddle", "jax"
CROP = RandomResizedCrop((24, 20))
pytestmark = pytest.mark.filterwarnings("error:Normalize")


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    names = [save(folder / f"{n}.{'png' if n == 4 else 'jpg'}", photo(40 + n, 60 - n, n)) for n in range(11)]
    return hr.Pipeline([{"path": name, "label": n % 3} for n, name in enumerate(names)])


def with_boxes(record):
    return record | {"boxes": np.float32([[2, 3, 30, 35]]), "labels": np.int64([1])}


def classic(data, normalize):
    load = Load(CROP, Flip(), normalize(), Erase(0.6, value=0.5))
    return data.shuffle().map(load).batch(3).map(Mix(3, p=0.8))


def two_views(data, normalize):
    first = [CROP, normalize(bgr=True), Erase(0.5, value=1), Erase(0.5, value=-1)]
    views = Views(
        first, [Resize((8, 8))], [CROP, Normalize(), Erase(1)], [CROP, normalize(0, 1), Erase(1, value=2)]
    )
    return data.map(Load(views)).batch(4)


PLANS = {
    "plain": lambda data, normalize: data.map(Load(CROP, normalize())).batch(4),
    "classic": classic,
    "views": two_views,
    "a function inside": lambda data, normalize: data.map(Load(np.invert, CROP, normalize())).batch(4),
    "padded": lambda data, normalize: (
        data.map(Load(normalize(), Erase(value=3))).batch(4, collate=PadImages(8, -2)).map(Mix(3)).map(Mix(3))
    ),
    "mosaic": lambda data, normalize: (
        data.map(with_boxes).map(Load(Mosaic(16), normalize(), Erase(1, value=0))).batch(4)
    ),
    "stream": lambda data, normalize: (
        data.filter(bool).map(Load(CROP, normalize())).shuffle(4).batch(3).map(Mix(3)).shuffle(2)
    ),
    "joined": lambda data, normalize: hr.concat(
        data.map(Load(CROP, normalize())), data.map(Load(Resize((24, 20)), normalize()))
    ).batch(4),
}


def both(make, data):
    """On the device, and on the host."""
    return make(data, lambda *given, **named: Normalize(*given, **named, on_device=True)), make(
        data, Normalize
    )


def as_arrays(batch):
    return map_leaves(lambda _, leaf: as_numpy(leaf) if is_tensor(leaf) else leaf, batch)


def assert_alike(found, expected):
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(map(as_arrays, found), map(as_arrays, expected), strict=True):
        for image, other in zip(leaves(ours.pop("image")), leaves(theirs.pop("image")), strict=True):
            assert image.dtype == other.dtype and largest_difference(image, other) < 1e-5
        assert plain(ours) == plain(theirs)


def read(plan, **options):
    pytest.importorskip(options.get("to", "numpy"))
    with hr.Loader(plan, **{"executor": "threads", "workers": 2} | options) as loader:
        return list(loader)


@pytest.mark.parametrize(
    ("name", "to"),
    [(name, "numpy") for name in PLANS]
    + [(name, to) for name in ("classic", "views", "padded") for to in FRAMEWORKS[1:]],
)
def test_the_batches_are_the_hosts(records, name, to):
    ours, theirs = both(PLANS[name], records[:8] if name == "padded" else records)
    found, expected = read(ours, to=to), read(theirs, to=to)
    assert list(map(type, leaves(found[0]))) == list(map(type, leaves(expected[0])))
    assert to not in ("torch", "paddle") or next(leaves(found[0]["image"])).is_contiguous()
    assert_alike(found, expected)


def test_the_loader_holds_a_quarter_of_the_bytes(records):
    ours, theirs = both(
        lambda data, normalize: data.map(Load(Resize((256, 256)), normalize())).batch(8), records
    )
    assert read(ours, memory="3MiB")[0]["image"].nbytes == 6 << 20
    with pytest.raises(hr.BudgetError):
        read(theirs, memory="3MiB")


def noisy(data, normalize):
    return data.shuffle().map(Load(Resize((96, 96)), normalize(), Erase(1, scale=(0.3, 0.5)))).batch(4)


def test_the_noise_is_standard_normal_in_the_hosts_patches_and_the_same_in_every_framework(records):
    ours, theirs = both(noisy, records)
    found, expected = (np.concatenate([batch["image"] for batch in read(plan)]) for plan in (ours, theirs))
    whole = np.concatenate(
        [b["image"] for b in read(records.shuffle().map(Load(Resize((96, 96)), Normalize())).batch(4))]
    )
    inside = (expected != whole).any(axis=1, keepdims=True).repeat(3, axis=1)
    assert np.array_equal((abs(found - whole) > 1e-5).any(axis=1), inside[:, 0])
    shares = np.linspace(0.01, 0.99, 21)
    assert (
        largest_difference(np.quantile(found[inside], shares), np.quantile(expected[inside], shares)) < 0.05
    )
    for axis in range(4):  # between images, bands, rows and columns
        pairs = inside & np.roll(inside, 1, axis)
        assert abs(np.corrcoef(found[pairs], np.roll(found, 1, axis)[pairs])[0, 1]) < 0.02
    for to in FRAMEWORKS[1:]:
        pytest.importorskip(to)
        assert largest_difference(as_numpy(hr.Loader(ours, to=to).peek()["image"]), found[:4]) < 1e-5
    halves = [hr.Loader(ours, rank=rank, world_size=2).peek()["image"] for rank in range(2)]
    assert sorted(map(bytes, np.concatenate(halves))) == sorted(map(bytes, found[:8]))


@pytest.mark.parametrize("executor", ["inline", "threads", "processes"])
def test_every_executor_peeks_traces_and_resumes_to_the_same_batches(records, executor, capsys):
    plan = both(noisy, records)[0].map(Mix(3))
    expected = list(map(plain, read(plan, executor="inline")))
    with hr.Loader(plan, executor=executor, workers=2) as loader:
        assert plain(loader.peek()) == plain(next(iter(loader))) == expected[0]
        loader.load_state_dict(json.loads(json.dumps(loader.state_dict())))
        assert list(map(plain, loader)) == expected[1:]
        assert plain(loader.trace(0, 1)) == expected[1]
    assert "Erase: " in (text := capsys.readouterr().out) and "Mix: " in text


@pytest.mark.parametrize(
    "options", [{"rank": 1, "world_size": 5}, {"on_error": "drop"}, {"on_error": "replace"}]
)
def test_padding_and_failures_keep_each_erasure_with_its_image(records, options):
    data = hr.concat(records, hr.Pipeline([{"path": "missing.jpg", "label": 0}] * ("on_error" in options)))
    ours, theirs = both(classic, data if "on_error" in options else records[:1])
    assert_alike(read(ours, **options), read(theirs, **options))


def test_it_follows_a_cache(records, tmp_path):
    ours, theirs = both(classic, records.map(Load(Resize((32, 32)))).cache(tmp_path))
    for _ in ("filling it", "reading it"):
        assert_alike(read(ours), read(theirs))


def doubled(value):
    return value | {"image": value["image"] * 2}


class Doubling(Load):
    def __call__(self, record):
        return doubled(super().__call__(record))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda data, load, _: data.map(load).map(doubled).batch(4), r"map 2 \(doubled\) comes after it"),
        (lambda data, load, _: data.map(load).batch(4).map(doubled), r"map 3 \(doubled\) comes after it"),
        (lambda data, load, _: data.map(load).filter(lambda s: s["image"].min() < 0).batch(4), "filter 2"),
        (lambda data, load, _: data.map(load).batch(4, collate=lambda samples: samples[0]), "collate comes"),
        (lambda data, load, _: data.map(load), r"one \.batch"),
        (lambda data, load, folder: data.map(load).cache(folder).batch(4), "cache holds it"),
        (lambda data, load, _: data.map(Doubling(*load.description()[0])).batch(4), r"\(Doubling\) holds it"),
        (
            lambda data, load, _: hr.concat(
                data.map(load), data.map(Load(Resize((8, 8)), Normalize()))
            ).batch(4),
            "the parts that are joined differ",
        ),
    ],
)
def test_whatever_needs_the_floats_gets_them_with_a_warning(records, tmp_path, make, reason):
    ours, theirs = both(
        lambda data, normalize: make(data, Load(Resize((8, 8)), normalize()), tmp_path), records
    )
    with pytest.warns(UserWarning, match=f"is done on the host instead, since .*{reason}"):
        found = read(ours)
    assert_alike(found, read(theirs))


def test_outside_a_loaders_own_plan_it_gives_floats(records):
    ours, theirs = both(classic, records)
    assert_alike([ours[0]], [theirs[0]])
    inner = Load(Resize((4, 4)), Normalize(on_device=True))
    plan = records.map(lambda record: record | {"small": inner(record)["image"]}).map(
        Load(CROP, Normalize(on_device=True))
    )
    assert read(plan.batch(2))[0]["small"].dtype == np.float32


def test_other_pixels_are_refused():
    with pytest.raises(ValueError, match="for 8-bit RGB"):
        Load(Normalize(on_device=True), channels="keep")


def test_a_sharded_batch_is_mixed_before_it_is_filled_up_even_under_the_users_mesh(records):
    jax = pytest.importorskip("jax")
    mesh = jax.make_mesh((2,), ("data",), devices=jax.devices("cpu")[:2])
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    ours, theirs = both(classic, records[:7])
    with jax.set_mesh(mesh) if hasattr(jax, "set_mesh") else mesh:
        found = read(ours, to="jax", device=sharding)
    assert [(len(batch["image"]), batch["image"].sharding) for batch in found] == [
        (n, sharding) for n in (4, 4, 2)
    ]
    assert_alike(found, read(theirs, to="jax", device=sharding))
