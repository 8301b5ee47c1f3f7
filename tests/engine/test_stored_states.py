"""States that a release wrote. They must go on resuming to these very batches."""

import itertools

import numpy as np
import pytest
from support import write_shards

import headrace as hr

TEN = hr.Pipeline(range(10))
VERSION_1 = [
    (TEN.shuffle(), 2, "9300be95157acfc4", [[0, 6], [7, 1]]),
    (
        hr.Pipeline(range(10**6)).split(0.5, 0.5)[0].shuffle(seed=1),
        2,
        "30287116d31c7f38",
        [[842882, 397692], [464505, 735843]],
    ),
    (TEN.sample(range(10)), 2, "aa5f99ab744a7296", [[7, 7], [8, 1]]),
    (hr.Stream(lambda: range(10)).shuffle(4), 1, "1e8154db939e2966", [[5, 1], [6, 0]]),
    (TEN.map(lambda _: hr.rng().integers(1000)), 2, "4a44dc15364204a8", [[506, 324], [324, 789]]),
]


@pytest.mark.parametrize(("plan", "position", "order", "batches"), VERSION_1)
def test_version_1(plan, position, order, batches):
    loader = hr.Loader(plan.batch(2))
    state = {"version": 1, "seed": 3, "epoch": 2, "position": position, "failures": 0, "order": order}
    loader.load_state_dict(state)
    assert [batch.tolist() for batch in itertools.islice(loader, 2)] == batches


def test_version_1_of_shards_keeps_its_shuffle_in_later_states_and_epochs(tmp_path):
    write_shards(tmp_path, [4] * 3)
    plan = hr.sources.tar(tmp_path).shuffle(4).map(lambda sample: sample["label"]).batch(3)
    loader, again = (hr.Loader(plan, executor="inline") for _ in range(2))
    state = {"version": 1, "seed": 3, "epoch": 0, "position": 1, "failures": 0, "order": "4c452d094c0198d8"}
    loader.load_state_dict(state)
    assert next(iter(loader)).tolist() == [8, 2, 0]
    again.load_state_dict(loader.state_dict())
    assert [batch.tolist() for batch in again] == [[5, 4, 11], [3, 6, 7]]
    assert [batch.tolist() for batch in again] == [[0, 8, 1], [10, 9, 2], [3, 6, 7], [11, 4, 5]]


def test_version_1_of_shards_on_their_third_world_size(tmp_path):
    write_shards(tmp_path, [8] * 5)
    plan = hr.sources.tar(tmp_path).shuffle(4).map(lambda s: (s["label"], hr.rng().integers(1000))).batch(2)
    loader = hr.Loader(plan, rank=1, world_size=2, steps=10)
    state = {"version": 1, "seed": 3, "epoch": 2, "position": 2, "failures": 0, "order": "1a2b4edd71739704"}
    loader.load_state_dict(state | {"stints": [[4, 5, 1], [3, 6, 2]]})
    assert np.concatenate(list(loader), axis=1).tolist() == [
        [29, 34, 38, 26, 5, 7, 39, 1, 35, 6, 17, 19],
        [472, 735, 103, 805, 624, 551, 583, 844, 759, 109, 73, 558],
    ]
