"""Every executor equals the inline one, at any worker count and budget, resumed from every step."""

import numpy as np
import pytest
from plans import PLANS, read, resume
from support import photo, save

import headrace as hr
from headrace import vision

EXECUTORS = ["threads", "processes"]
SETTINGS = [(1, "64MiB"), (2, "600KiB"), (3, None), (8, "1MiB")]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("name", PLANS)
def test_resumed_from_every_step(name, executor):
    plan, on_error = PLANS[name]
    with hr.Loader(plan, executor="inline", seed=5, on_error=on_error) as inline:
        expected, states = read(inline)
    assert len(expected) > 6
    for workers, memory in SETTINGS:
        if executor == "processes" and workers != 2:
            continue  # each takes a moment to start
        with hr.Loader(plan, executor=executor, workers=workers, memory=memory, on_error=on_error) as loader:
            for step, state in enumerate(states):
                resume(loader, state)
                assert read(loader) == (expected[step:], states[step:]), (workers, memory, step)
            # A stream's samples cannot be made again, so they may overshoot by one for each thread.
            allowance = (workers + 1) * 41_000 if isinstance(plan, hr.Stream) else 0
            assert loader.stats().peak_bytes <= loader.stats().memory_limit + allowance


@pytest.mark.parametrize("executor", EXECUTORS)
def test_images_do_not_depend_on_workers_or_budget(tmp_path, executor):
    sizes = [(90, 120), (400, 300), (700, 900), (64, 64)]
    paths = [
        save(tmp_path / f"{i}.{'png' if i % 5 == 0 else 'jpg'}", photo(*sizes[i % 4], i)) for i in range(20)
    ]
    ops = (
        vision.RandomResizedCrop(96),
        vision.Flip(),
        vision.Rotate(5),
        vision.ColorJitter(0.3, 0.3, 0.3, 0.1),
    )
    plan = hr.Pipeline(paths).shuffle().map(vision.Load(*ops, vision.Normalize())).batch(6)
    expected = read(hr.Loader(plan, executor="inline"))
    for workers, memory in ((1, None), (2, "8MiB"), (7 if executor == "threads" else 3, "8MiB")):
        with hr.Loader(plan, executor=executor, workers=workers, memory=memory) as loader:
            assert read(loader) == expected


@pytest.mark.parametrize("workers", [0, 1, 2, 5, 16])
def test_drop_last_gives_the_same_count_at_any_worker_count(workers):
    loader = hr.Loader(hr.Pipeline(range(103)).batch(10, drop_last=True), workers=workers)
    assert len(loader) == 10
    assert np.concatenate(list(loader)).tolist() == list(range(100))


def test_a_plain_generator_is_read_once_whatever_the_workers():
    loader = hr.Loader(hr.Stream(lambda: (i for i in range(100))).map(lambda x: x), workers=4)
    assert list(loader) == list(loader) == list(range(100))
