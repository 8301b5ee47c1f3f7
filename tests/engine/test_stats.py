import time

import numpy as np

import headrace as hr


def sleepy(x):
    time.sleep(0.01)
    return np.zeros(20_000)


def test_a_slow_map_is_named():
    loader = hr.Loader(hr.Pipeline(range(24)).map(abs).map(sleepy).batch(4), memory="16MiB", workers=2)
    assert loader.stats().bottleneck == "Nothing has been delivered yet."
    list(loader)
    stats = loader.stats()
    assert (stats.samples, stats.batches, stats.memory_limit) == (24, 6, 16 << 20)
    assert 4 * 160_000 <= stats.peak_bytes <= stats.memory_limit
    assert stats.stage_seconds["map 2 (sleepy)"] >= 0.24
    assert 0 < stats.wait_seconds <= stats.seconds
    assert "the bottleneck is map 2 (sleepy)" in stats.bottleneck
    assert str(stats).endswith(stats.bottleneck)


def test_a_slow_training_loop_is_named():
    loader = hr.Loader(hr.Pipeline(range(12)).batch(4))
    for _ in loader:
        time.sleep(0.3)
    assert loader.stats().bottleneck.startswith("The training loop is the bottleneck")


def test_a_budget_that_keeps_workers_idle_is_named():
    loader = hr.Loader(hr.Pipeline(range(40)).map(sleepy).batch(1), memory=200_000, workers=8)
    list(loader)
    assert "raise memory=" in loader.stats().bottleneck


def test_a_slow_generator_is_named():
    loader = hr.Loader(hr.Stream(lambda: map(sleepy, range(20))).batch(2))
    list(loader)
    assert "move its heavy work into .map()" in loader.stats().bottleneck
