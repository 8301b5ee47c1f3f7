import io
import itertools

import datasets
import numpy as np
import pytest
import soundfile
from datasets.distributed import split_dataset_by_node
from PIL import Image
from support import notes, photo, plain, save, tone

import headrace as hr
from headrace import audio, vision

COUNT = 24
PETS = datasets.ClassLabel(names=["cat", "dog"])


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return {"bytes": file.getvalue(), "path": None}


def table(features, **columns):
    made = datasets.Dataset.from_dict(columns)
    return made.cast(datasets.Features(made.features | features))


@pytest.fixture(scope="module")
def pets():
    files, numbers = [png(photo(8, 10, i)) for i in range(COUNT)], list(range(COUNT))
    return table({"img": datasets.Image(), "pet": PETS}, img=files, pet=[i % 2 for i in numbers], n=numbers)


@pytest.fixture(params=["Dataset", "IterableDataset"])
def plan_of(request):
    def plan_of(dataset, form=None):
        if request.param == "Dataset":
            return hr.Pipeline(dataset.with_format(form))
        iterable = dataset.to_iterable_dataset()
        return hr.Stream(iterable.with_format(form) if form else iterable)

    return plan_of


def read(plan, **options):
    return list(hr.Loader(plan, **{"executor": "inline"} | options))


def test_images_labels_and_other_columns(pets, plan_of):
    chosen = pets.shuffle(seed=0).select(range(3, 11))
    plan = plan_of(chosen)
    assert plan.classes == ("cat", "dog") and set(read(plan)[0]) == {"bytes", "path", "label", "n"}
    (batch,) = read(plan.map(vision.Load()).batch(8), executor="threads")
    assert batch["n"].tolist() == list(chosen["n"]) and batch["label"].tolist() == list(chosen["pet"])
    assert np.array_equal(batch["image"], [np.asarray(image) for image in chosen["img"]])
    assert chosen.features["img"].decode


@pytest.mark.parametrize("form", [None, "numpy"])
def test_audio_that_ends_in_zeros_survives_a_format(plan_of, form):
    wave = np.append(tone(0.1), np.zeros(9))
    soundfile.write(file := io.BytesIO(), wave, 16000, format="WAV")
    files = [{"bytes": file.getvalue(), "path": "a.wav"}]
    clips = table({"audio": datasets.Audio()}, audio=files, ids=[[1, 2]], path=["/gone/a.wav"])
    (sample,) = read(plan_of(clips, form).map(audio.Load()))
    assert np.abs(sample["audio"] - wave).max() < 1e-4
    assert (sample["path"], sample["path_column"]) == ("a.wav", "/gone/a.wav")
    assert type(sample["ids"]) is (np.ndarray if form else list)


def test_files_on_disk_and_empty_cells(plan_of, tmp_path):
    save(tmp_path / "a.png", photo(8, 10))
    files = [{"bytes": None, "path": str(tmp_path / "a.png")}, None, png(photo(8, 10))]
    plan = plan_of(table({"image": datasets.Image()}, image=files, path=[files[0]["path"]] * 3))
    with hr.Loader(plan.map(vision.Load()), on_error="drop", executor="inline") as loader:
        samples = list(loader)
        assert "Load needs 'path', 'bytes' or 'image'" in str(loader.failures[0])
    assert [sample["path"] for sample in samples] == [files[0]["path"], "<image>"]
    assert np.array_equal(samples[0]["image"], samples[1]["image"])


def test_several_media_and_class_columns(plan_of):
    ids = np.arange(80, dtype=np.uint8).reshape(8, 10)
    features = {"mask": datasets.Image(), "image": datasets.Image(), "fine": PETS, "coarse": PETS}
    both = table(features, mask=[png(ids)], image=[png(photo(8, 10))], fine=[0], coarse=[1])
    (sample,) = read(plan_of(both).map(vision.Load(vision.Flip(1))))
    assert np.array_equal(sample["mask"], ids[:, ::-1]) and np.array_equal(
        sample["image"], photo(8, 10)[:, ::-1]
    )
    assert (sample["fine"], sample["coarse"], plan_of(both).classes) == (0, 1, ())
    pair = plan_of(both.rename_columns({"image": "before", "coarse": "label"}))
    (record,) = read(pair)
    assert list(record) == ["mask", "before", "fine", "label"] and pair.classes == ("cat", "dog")
    assert np.array_equal(vision.Load()(record["before"])["image"], photo(8, 10))
    (record,) = read(plan_of(table({"pet": PETS}, pet=[1], label=["own"])))
    assert record == {"pet": 1, "label": "own"}


def test_a_format_chooses_the_columns(pets):
    assert plain(hr.Pipeline(pets.with_format("numpy", ["n"], dtype="f4"))[3]) == plain({"n": np.float32(3)})
    assert set(hr.Pipeline(pets.with_format("numpy", ["img"]))[3]) == {"bytes", "path"}
    row = hr.Pipeline(pets.with_format("numpy", ["n"], output_all_columns=True))[3]
    assert [type(row[name]) for name in ("bytes", "label", "n")] == [bytes, int, np.int64]
    assert len(hr.Pipeline(datasets.Dataset.from_dict({}))) == 0
    assert hr.Pipeline(pets.with_format("arrow"))[3].num_rows == 1


def test_a_transform_or_a_subclass_keeps_its_own_rows(pets):
    class Own(datasets.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index)["img"].size

    row = hr.Pipeline(pets.with_transform(lambda rows: rows))[1]
    assert list(row) == ["img", "pet", "n"] and row["img"].size == (10, 8)
    assert hr.Pipeline(Own(pets.data, pets.info))[1] == (10, 8)


def test_nested_media_are_decoded_by_datasets():
    frames = table(
        {"frames": datasets.List(datasets.Image()), "pet": PETS}, frames=[[png(photo(8, 10))]], pet=[1]
    )
    plan = hr.Pipeline(frames)
    assert plan[0]["frames"][0].size == (10, 8) and plan.classes[plan[0]["label"]] == "dog"


def test_a_function_that_wants_the_old_column_is_told_where_it_is(pets):
    with pytest.raises(KeyError) as caught:
        read(hr.Pipeline(pets).map(lambda row: row["img"]))
    assert "'img' is in 'bytes' and 'path' and 'pet' is in 'label'" in notes(caught.value)


def test_processes_and_a_cache_agree(pets, tmp_path):
    loaded = hr.Pipeline(pets).map(vision.Load())
    expected = plain(read(loaded.shuffle().batch(5)))
    assert plain(read(loaded.shuffle().batch(5), executor="processes", workers=1)) == expected
    for _ in range(2):
        assert plain(read(loaded.cache(tmp_path).shuffle().batch(5))) == expected


def test_steps_that_decode_or_forget_the_features_still_load(pets):
    rows = pets.rename_column("img", "image").to_iterable_dataset()
    for changed, field in (
        (pets.to_iterable_dataset().filter(lambda row: row["n"] < 2), "image"),
        (rows.map(lambda row: {"k": 1}), "image"),
        (rows.decode(False).map(lambda row: {"k": 1}), "bytes"),
    ):
        (record,) = read(hr.Stream(changed.take(1)))
        assert field in record and np.array_equal(vision.Load()(record)["image"], photo(8, 10, 0))


def numbers(samples):
    return [sample["n"] for sample in samples]


def test_each_epoch_has_its_order_and_resumes(pets):
    shuffled = pets.to_iterable_dataset(4).shuffle(seed=0, buffer_size=8)
    loader, other = (hr.Loader(hr.Stream(shuffled), executor="inline") for _ in range(2))
    first, samples = numbers(loader), iter(loader)
    start = numbers(itertools.islice(samples, 5))
    other.load_state_dict(loader.state_dict())
    rest = numbers(samples)
    assert numbers(other) == rest and shuffled.epoch == 0
    shuffled.set_epoch(1)
    assert first != start + rest == numbers(shuffled) and sorted(first) == list(range(COUNT))


CHANGES = {
    "plain": lambda rows, rank, size: hr.Stream(rows),
    "shuffled": lambda rows, rank, size: hr.Stream(rows.shuffle(seed=1, buffer_size=4)),
    "a part": lambda rows, rank, size: hr.Stream(rows.skip(6).take(12)),
    "split by the user": lambda rows, rank, size: hr.Stream(split_dataset_by_node(rows, rank, size)),
    "declared whole": lambda rows, rank, size: hr.Stream(rows, sharded=False),
    "declared sharded": lambda rows, rank, size: hr.Stream(
        rows.filter(lambda row: row["n"] % size == rank), sharded=True
    ),
}


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("change", CHANGES)
def test_the_ranks_get_each_row_once(pets, change, size):
    rows = pets.remove_columns("img").to_iterable_dataset(4)
    expected = list(range(6, 18) if change == "a part" else range(COUNT))
    options = {"world_size": size, "steps": len(expected) // size, "executor": "inline"}
    loaders = [hr.Loader(CHANGES[change](rows, rank, size), rank=rank, **options) for rank in range(size)]
    for _ in range(2):
        assert sorted(numbers(itertools.chain(*loaders))) == expected


def test_mistakes_are_explained(pets):
    rows = pets.to_iterable_dataset(4)
    for unseeded in (rows.shuffle(), datasets.interleave_datasets([rows, rows], [0.5, 0.5]).take(4)):
        with pytest.raises(ValueError, match="without a seed, so each of the 2 ranks"):
            read(hr.Stream(unseeded), rank=0, world_size=2, steps=1)
    own = type("Own", (datasets.IterableDataset,), {"__iter__": lambda self: iter(())})(rows._ex_iterable)
    with pytest.raises(TypeError, match="__iter__ of its own"):
        hr.Stream(own)
    with pytest.raises(TypeError, match=r"pass it to hr\.Stream"):
        hr.Pipeline(rows)
    with pytest.raises(TypeError, match=r"pass it to hr\.Pipeline"):
        hr.Stream(pets)
    with pytest.raises(TypeError, match=r"pass one, such as data\['train'\]"):
        hr.Pipeline(datasets.DatasetDict(train=pets))


def test_clashing_classes_are_refused_beside_a_column_that_datasets_decodes():
    def rows(names):
        features = datasets.Features(
            label=datasets.ClassLabel(names=names), crops=datasets.List(datasets.Image())
        )
        return hr.Pipeline(datasets.Dataset.from_dict({"label": [0, 1], "crops": [[], []]}, features))

    with pytest.raises(ValueError, match="class"):
        hr.mix([rows(["cat", "dog"]), rows(["dog", "cat"])])


@pytest.mark.parametrize("form", ["pipeline", "stream", "iterable"])
def test_a_part_with_its_own_seed_is_shuffled_anew_for_each_lap_of_a_mix(form):
    data = datasets.Dataset.from_dict({"id": range(10)})
    small, large = hr.Pipeline(data).shuffle(seed=5), hr.Pipeline({"id": np.full(30, -1)})
    if form == "iterable":
        small = hr.Stream(data.to_iterable_dataset(num_shards=2).shuffle(seed=0, buffer_size=10))
    mixed = hr.mix([large.filter(bool) if form == "stream" else large, small])
    ids = [row["id"] for row in hr.Loader(mixed, executor="inline") if row["id"] >= 0]
    laps = [tuple(ids[start : start + 10]) for start in (0, 10)]
    assert laps[0] != laps[1] and sorted(laps[0]) == sorted(laps[1]) == list(range(10))


def test_a_set_gives_the_same_records_from_its_parquet_file(tmp_path):
    file = {"bytes": b"x", "path": "a.png"}
    kinds = {"image": datasets.Image(), "depth": datasets.Image(), "path": datasets.Value("string")}
    columns = {"image": [file], "depth": [file | {"path": None}], "path": ["mine"]}
    data = datasets.Dataset.from_dict(columns, datasets.Features(kinds))
    data.to_parquet(tmp_path / "a.parquet")
    assert list(hr.Loader(hr.sources.parquet(tmp_path / "a.parquet"))) == [hr.Pipeline(data)[0]]
