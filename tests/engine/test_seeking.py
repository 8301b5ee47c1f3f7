"""Shards and mixes resume without reading what was delivered."""

import itertools
import json
import tarfile

import numpy as np
import pytest
from parquet_files import write_rows
from support import KiB, pack, plain, write_shards

import headrace as hr
from headrace.core.protocols import Stage


class Twice(Stage):
    is_built_in = gives_several = True

    def __call__(self, sample):
        return [sample] * (sample["label"] % 3)


def drawn(sample):
    return {"label": sample["label"], "luck": hr.rng().random()}


def failing(sample):
    return drawn(sample) | {"ratio": 1 // (sample["label"] % 9)}


PLANS = {
    "plain": lambda rows: rows.map(drawn),
    "shuffled": lambda rows: rows.shuffle(7).map(drawn).batch(3),
    "filtered": lambda rows: rows.filter(lambda s: s["label"] % 4).shuffle(5).map(drawn).batch(3),
    "failing": lambda rows: rows.shuffle(6).map(failing).batch(3),
    "several": lambda rows: rows.map(Twice()).map(drawn).batch(2).shuffle(3),
    "mixed": lambda rows: hr.mix(
        [
            rows.shuffle(5).map(failing),
            hr.Pipeline([{"label": n} for n in (101, 102, 103)]).shuffle().map(failing),
        ],
        [3, 1],
    ).batch(4),
}


@pytest.fixture(params=["tar", "parquet"])
def source(request, tmp_path):
    def write(lengths, **options):
        (write_shards if request.param == "tar" else write_rows)(tmp_path, lengths, **options)
        return getattr(hr.sources, request.param)(tmp_path)

    return write


def loader_of(plan, state=None, **options):
    loader = hr.Loader(plan, **{"executor": "inline", "on_error": "drop"} | options)
    if state:
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize("name", PLANS)
@pytest.mark.parametrize("ranks", [{}, {"rank": 1, "world_size": 2, "steps": 14}], ids=["alone", "padded"])
def test_every_step_resumes_to_the_unbroken_run(source, name, ranks):
    plan = PLANS[name](source([13, 1, 12]))
    loader = loader_of(plan, **ranks)
    batches, states = zip(*((plain(batch), loader.state_dict()) for batch in loader), strict=True)
    for done, state in enumerate(states[:-1], 1):
        assert tuple(map(plain, loader_of(plan, state, **ranks))) == batches[done:]
    assert tuple(map(plain, loader_of(plan, states[2] | {"marks": []}, **ranks))) == batches[3:]
    assert loader_of(plan, states[-1], **ranks).epoch == 1


def bytes_read():
    with open("/proc/self/io") as figures:
        return int(figures.readline().split()[1])


@pytest.mark.skipif("sys.platform != 'linux'")
@pytest.mark.parametrize("on_error", ["raise", "drop"])
def test_at_nine_tenths_of_an_epoch_little_is_read(source, tmp_path, on_error):
    plan = (
        source([500, 500], size=16 * KiB).shuffle(10).map(drawn if on_error == "raise" else failing).batch(5)
    )
    size = sum(file.stat().st_size for file in tmp_path.iterdir())
    loader = loader_of(plan, on_error=on_error, max_failures=200)
    batches, states = zip(*((plain(batch), loader.state_dict()) for batch in loader), strict=True)
    done, before = len(batches) * 9 // 10, bytes_read()
    assert tuple(map(plain, loader_of(plan, states[done - 1], on_error=on_error))) == batches[done:]
    assert bytes_read() - before < (0.1 + 0.05) * size
    assert len(json.dumps(states[done - 1])) < 300


@pytest.mark.parametrize("name", ["shuffled", "failing"])
@pytest.mark.parametrize("sizes", [(4, 3), (1, 3, 2), (3, 1, 1)])
@pytest.mark.parametrize("which", [-1, slice(None)], ids=["one state", "all states"])
def test_each_row_comes_once_on_other_world_sizes(source, name, sizes, which):
    plan, state, seen = PLANS[name](source([20] * 5)), None, []
    is_tar = "tar" in repr(plan._origin)[:5].lower()
    for number, world_size in enumerate(sizes, 1):
        options = {"world_size": world_size, "steps": 36 // world_size if is_tar else None}
        loaders = [loader_of(plan, state, rank=rank, **options) for rank in range(world_size)]
        for loader in loaders:
            for batch in itertools.islice(loader, 3 if number < len(sizes) else None):
                seen += batch["label"][~batch.get("is_padding", np.zeros(3, bool))].tolist()
        state = [loader.state_dict() for loader in loaders][which]
    assert sorted(seen) == [n for n in range(100) if n % 9 or name == "shuffled"]


def test_states_of_different_steps_are_refused(source):
    loader = loader_of(source([9]))
    states = [loader.state_dict() for _ in loader]
    with pytest.raises(ValueError, match="same step"):
        loader.load_state_dict(states[:2])
    with pytest.raises(ValueError, match="damaged"):
        loader.load_state_dict(states[0] | {"marks": [[["source"], ["x"]]]})


@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize(
    "names",
    ["a.jpg b.jpg c.jpg a.copy.jpg d.jpg", "p.01.jpg p.02.jpg p.03.jpg q.jpg", "1.in.png 2.in.png 3.in.png"],
)
def test_a_shard_is_entered_only_where_its_names_mean_the_same(tmp_path, names, mode):
    for shard in "ab":
        pack(
            tmp_path / f"{shard}.tar",
            [(name, name.encode()) for name in names.split()],
            mode,
            tarfile.GNU_FORMAT,
        )
    loader = loader_of(plan := hr.sources.tar(tmp_path))
    records, states = zip(*((record, loader.state_dict()) for record in loader), strict=True)
    for done, state in enumerate(states[:-1], 1):
        assert tuple(loader_of(plan, state)) == records[done:]
