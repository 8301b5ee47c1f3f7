"""States that a release wrote. They must go on resuming to these very batches."""

import itertools

import pytest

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
