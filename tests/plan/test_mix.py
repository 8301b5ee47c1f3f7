import itertools
from collections import Counter

import numpy as np
import pytest
from parquet_files import write_rows
from support import photo, plain, save

import headrace as hr

WEIGHTS = [0.7, 0.25, 0.05]


def tagged(part):
    return lambda n: {"part": part, "n": n, "luck": hr.rng().random()}


def pipelines(*lengths):
    return [hr.Pipeline(range(n)).shuffle().map(tagged(part)) for part, n in enumerate(lengths)]


def streams(*lengths):
    return [hr.Stream(lambda n=n: range(n)).shuffle(9).map(tagged(part)) for part, n in enumerate(lengths)]


@pytest.mark.parametrize("parts", [pipelines, streams])
def test_weights_hold_and_an_epoch_shows_every_part_whole(parts):
    samples = list(hr.Loader(hr.mix(parts(7100, 900, 30), WEIGHTS), executor="inline"))
    counts = Counter(sample["part"] for sample in samples[:10_000])
    assert [counts[part] / 10_000 for part in range(3)] == pytest.approx(WEIGHTS, rel=0.01)
    own = [[sample["n"] for sample in samples if sample["part"] == part] for part in range(3)]
    assert sorted(own[0]) == list(range(7100)) and samples[-1]["part"] == 0
    assert sorted(own[2][:30]) == sorted(own[2][30:60]) == list(range(30)) and own[2][:30] != own[2][30:60]
    assert len({sample["luck"] for sample in samples}) == len(samples)


@pytest.mark.parametrize("parts", [pipelines, streams])
def test_every_executor_gives_the_same_mix(parts):
    plan, epochs = hr.mix(parts(40, 9), [2, 1], seed=1).batch(8), []
    for executor in ("inline", "threads", "processes"):
        with hr.Loader(plan, executor=executor, workers=2) as loader:
            epochs.append(list(map(plain, loader)))
    assert epochs[0] == epochs[1] == epochs[2]
    assert epochs[0] != list(map(plain, hr.Loader(hr.mix(parts(40, 9), [2, 1]).batch(8), executor="inline")))


@pytest.mark.parametrize("kind", ["pipelines", "parquet"])
def test_a_mix_goes_on_on_another_world_size(tmp_path, kind):
    write_rows(tmp_path, [90])
    large = hr.sources.parquet(tmp_path).shuffle(8).map(lambda row: tagged(0)(row["label"]))
    parts = pipelines(90, 2)
    plan = hr.mix(parts if kind == "pipelines" else [large, parts[1]], [4, 1]).batch(2)

    def run(world_size, state=None, steps=None):
        seen = []
        for rank in range(world_size):
            loader = hr.Loader(plan, rank=rank, world_size=world_size, executor="inline")
            loader.load_state_dict(state or loader.state_dict())
            for batch in itertools.islice(loader, steps):
                real = ~batch["is_padding"]
                seen += zip(*(batch[field][real].tolist() for field in ("part", "n", "luck")), strict=True)
        return seen, loader.state_dict()

    before, state = run(4, steps=5)
    assert sorted(before + run(3, state)[0]) == sorted(whole := run(4)[0])
    assert {n for part, n, _ in whole if part == 0} == set(range(90))


def test_endless_parts_and_a_weight_of_zero():
    plan = hr.mix([hr.Stream(itertools.count), hr.Stream(lambda: "ab"), hr.Stream(list)], [1, 1, 0])
    items = list(hr.Loader(plan, steps=64, executor="inline"))
    assert [item for item in items if isinstance(item, int)] == list(range(32))


def test_labels_must_mean_the_same(tmp_path):
    for name in ("a/cat", "a/dog", "b/ant", "b/cat"):
        save(tmp_path / name / "1.png", photo(8, 8))
    a, b = (hr.sources.image_folder(tmp_path / name) for name in "ab")
    for other in (b, b.filter(bool)):
        with pytest.raises(ValueError, match="label 0 is"):
            hr.mix([a, other])
    assert len(hr.mix([a, b.map(dict)])) >= 4
    assert hr.mix([a, a.filter(bool)]).classes == hr.mix([a, a]).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("parts", "weights", "message"),
    [
        (pipelines(3, 3), [1], "needs 2 weights"),
        (pipelines(3, 3), [1, -1], "none negative"),
        (pipelines(3, 3), [1, np.nan], "finite"),
        (pipelines(3, 0), None, "part 1 of the mix is empty"),
        (streams(3, 0), None, "part 1 of the mix is empty"),
        ([pipelines(3)[0].batch(2), *pipelines(3)], None, "batched"),
        ([[1, 2]], None, "list of pipelines or streams"),
    ],
)
def test_bad_mixes(parts, weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(hr.Loader(hr.mix(parts, weights), executor="inline"))
