"""Several ranks, each a loader in this process. tests/cluster has them under real launchers."""

import itertools
import json
import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from plans import PLANS, read, resume
from support import notes, wait_until, write_shards

import headrace as hr
from headrace.engine.run.layout import Layout


def record(x):
    return {"id": x, "luck": hr.rng().random()}


def ranks_of(plan, world_size, state=None, **options):
    options = {"executor": "inline"} | options
    loaders = [hr.Loader(plan, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for loader in loaders * bool(state):
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def steps_of(loaders, most=None):
    """Each step's batches. `zip` fails if the ranks differ in their number."""
    return list(itertools.islice(zip(*loaders, strict=True), most))


def real(steps, field="id"):
    """The values of the samples that are no padding."""
    batches = [batch for step in steps for batch in step]
    return [x for b in batches for x in np.atleast_1d(b[field])[~np.atleast_1d(b["is_padding"])].tolist()]


def ids(steps):
    return [[np.asarray(batch["id"]).tolist() for batch in step] for step in steps]


@pytest.mark.parametrize("count", [1, 3, 11, 12, 13, 16, 23])
@pytest.mark.parametrize("world_size", [2, 4])
def test_a_step_is_the_batch_that_one_process_would_get(count, world_size):
    samples = hr.Pipeline(range(count)).shuffle().map(record)
    loaders = ranks_of(samples.batch(3), world_size)
    steps, alone = steps_of(loaders), list(hr.Loader(samples.batch(3 * world_size)))
    assert len(steps) == len(loaders[-1]) == len(alone)
    for step, whole in zip(steps, alone, strict=True):
        assert (real([step]), real([step], "luck")) == (whole["id"].tolist(), whole["luck"].tolist())
        assert sum(batch["is_padding"].sum() for batch in step) == max(world_size - len(whole["id"]), 0)


@pytest.mark.parametrize(
    ("count", "options", "drop_last", "last"),
    [
        (7, {}, False, [[4, 5], [6]]),
        (5, {}, False, [[4], [0]]),
        (7, {"tail": "drop"}, False, [[0, 1], [2, 3]]),
        (6, {"tail": "drop"}, False, [[4], [5]]),
        (6, {}, True, [[0, 1], [2, 3]]),
    ],
)
def test_the_last_step(count, options, drop_last, last):
    loaders = ranks_of(hr.Pipeline(range(count)).map(record).batch(2, drop_last), 2, **options)
    steps = steps_of(loaders)
    assert (ids(steps)[-1], len(steps)) == (last, len(loaders[0]))


@pytest.mark.parametrize("on_error", ["drop", "replace"])
@pytest.mark.parametrize("size", [2, None])
@pytest.mark.parametrize("bad", [{0}, {4}, {2, 3}, {1, 3, 4}])
def test_bad_samples_on_one_rank_leave_the_steps_equal(bad, size, on_error):
    plan = hr.Pipeline(range(5)).map(lambda x: record(x if x not in bad else 1 // 0))
    steps = steps_of(ranks_of(plan.batch(size) if size else plan, 2, on_error=on_error, executor="threads"))
    assert len(steps) == (2 if size else 3)
    if on_error == "drop":
        assert sorted(real(steps)) == sorted(set(range(5)) - bad)


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_metric_over_21_images_on_2_ranks_is_one_ranks(executor):
    plan = hr.Pipeline(range(21)).map(record).batch(5).map(dict)
    loaders = ranks_of(plan, 2, executor=executor, workers=1)
    steps = steps_of(loaders)
    assert [batch["is_padding"].tolist() for batch in steps[-1]] == [[False], [True]]
    assert real(steps, "luck") == [luck for batch in hr.Loader(plan) for luck in batch["luck"]]
    assert "is_padding" not in hr.Loader(plan).peek()
    for loader in loaders:
        loader.close()


SAMPLES = hr.Pipeline(range(103)).shuffle().map(record)


@pytest.mark.parametrize(
    "plan",
    [SAMPLES.batch(4), SAMPLES, SAMPLES.batch(4).shuffle(), SAMPLES.bucket(lambda x: 5 + x % 7, 40)],
    ids=["batches", "single samples", "shuffled batches", "buckets"],
)
@pytest.mark.parametrize("sizes", [(4, 3), (1, 5), (3, 1, 2)])
def test_resumed_on_another_world_size_each_sample_is_seen_once(plan, sizes):
    lucks = sorted(real(steps_of(ranks_of(plan, 2)), "luck"))
    for stop in (0, 1, 3):
        state, seen = None, []
        for number, world_size in enumerate(sizes, 1):
            loaders = ranks_of(plan, world_size, state)
            steps = steps_of(loaders, stop if number < len(sizes) else None)
            seen += [[{"is_padding": np.zeros(np.shape(b["id"]), bool)} | b for b in step] for step in steps]
            state = loaders[0].state_dict()
            assert all(loader.state_dict() == state for loader in loaders)
        assert sorted(real(seen)) == list(range(103))
        assert sorted(real(seen, "luck")) == lucks
        assert (state["epoch"], state["position"]) == (1, 0)


@pytest.mark.parametrize("name", PLANS)
def test_every_plan_keeps_in_step_and_resumes_from_every_step(name):
    plan, on_error = PLANS[name]
    options = {"world_size": 4, "on_error": on_error, "steps": 3 if isinstance(plan, hr.Stream) else None}
    lengths = set()
    for rank in (0, 3):
        expected, states = read(hr.Loader(plan, executor="inline", rank=rank, **options))
        lengths.add(len(expected))
        with hr.Loader(plan, executor="threads", workers=3, memory="1MiB", rank=rank, **options) as loader:
            for step, state in enumerate(states):
                resume(loader, state)
                assert read(loader) == (expected[step:], states[step:]), (rank, step)
    assert lengths == {2 * len(loader) + 2}


def own_part(context):
    return range(context.rank, 100, context.world_size)


STREAMS = {
    "plain": hr.Stream(lambda: iter(range(100))),
    "uses only the epoch": hr.Stream(lambda context: context.rng.permutation(100).tolist(), sharded=False),
    "divides itself": hr.Stream(own_part, sharded=True),
    "shuffled": hr.Stream(own_part, sharded=True).shuffle(7),
    "filtered": hr.Stream(lambda: range(110)).filter(lambda x: x < 100).shuffle(7),
    "a filtered pipeline": hr.Pipeline(range(110)).filter(lambda x: x < 100),
}


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("executor", ["inline", "threads"])
def test_a_stream_gives_each_id_once_and_flags_what_fills_its_steps(name, executor):
    steps = steps_of(ranks_of(STREAMS[name].map(record).batch(4), 3, steps=10, executor=executor))
    assert sorted(real(steps)) == list(range(100))
    assert {len(batch["id"]) for step in steps for batch in step} == {4} and len(steps) == 10
    assert len(set(real(steps, "luck"))) == 100


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("sizes", [(4, 3), (2, 7), (3, 1, 2, 2)])
def test_a_stream_resumed_on_another_world_size_gives_each_remaining_sample_once(name, sizes):
    plan, state, seen = STREAMS[name].map(record).batch(3), None, []
    for number, world_size in enumerate(sizes, 1):
        loaders = ranks_of(plan, world_size, state, steps=36 // world_size, executor="threads", workers=1)
        seen += steps_of(loaders, 2 if number < len(sizes) else None)
        state = loaders[-1].state_dict()
    assert sorted(real(seen)) == list(range(100))
    assert state["epoch"] == 1 and len(steps_of(loaders)) == len(loaders[0])


@pytest.mark.parametrize(("shards", "world_size"), [(1, 3), (2, 4), (4, 4), (7, 3), (10, 4)])
def test_shards_of_one_length_divide_evenly_and_resume_anywhere(tmp_path, shards, world_size):
    write_shards(tmp_path, [12] * shards)
    plan, steps = hr.sources.tar(tmp_path).shuffle(5).batch(1), 12 * shards // world_size
    loaders = ranks_of(plan, world_size, steps=steps)
    epochs = [real(steps_of(loaders), "label") for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(12 * shards)) and epochs[0] != epochs[1]
    before = steps_of(loaders, 2)
    after = steps_of(ranks_of(plan, 5, loaders[0].state_dict(), steps=1))
    assert sorted(real(before + after, "label")) == list(range(12 * shards))


def test_steps_end_an_endless_stream_and_fill_in_for_a_rank_that_has_nothing(caplog):
    assert list(hr.Loader(hr.Stream(itertools.count), steps=3)) == [0, 1, 2]
    steps = steps_of(ranks_of(hr.Stream(lambda: [7]).map(record), 3, steps=2))
    assert (ids(steps), real(steps)) == ([[7] * 3] * 2, [7])
    with pytest.raises(ValueError, match="empty on every rank"):
        list(hr.Loader(hr.Stream(list), rank=1, world_size=3, steps=2))


@pytest.mark.parametrize(
    "plan",
    [
        hr.Stream(lambda: range(10)).map(record).batch(3).filter(bool),
        hr.Stream(lambda: range(10)).map(record).batch(3).shuffle(2),
        hr.Pipeline(range(10)).map(record).batch(3).filter(bool),
    ],
    ids=["filtered", "shuffled", "a pipeline's"],
)
def test_batches_that_a_stream_passes_on_have_a_flag_for_each_sample(plan):
    steps = steps_of(ranks_of(plan, 2, steps=3))
    assert all(batch["is_padding"].shape == batch["id"].shape for step in steps for batch in step)
    assert sorted(real(steps)) == list(range(10))


def test_a_single_samples_flag_can_be_inverted():
    loader = hr.Loader(hr.Pipeline(range(3)).map(record), rank=1, world_size=2)
    assert [bool(~sample["is_padding"]) for sample in loader] == [True, False]


def test_flags_that_a_batch_already_has_are_kept():
    inner = hr.Loader(hr.Pipeline(range(5)).map(record).batch(2), rank=1, world_size=2)
    outer = hr.Loader(hr.Stream(lambda: inner), rank=1, world_size=2, steps=2)
    assert [batch["is_padding"].tolist() for batch in outer] == [[False, False], [True]]
    tokens = hr.Pipeline([{"is_padding": np.array([False, False, True])}] * 5).batch(2)
    flags = [batch["is_padding"].tolist() for batch in hr.Loader(tokens, rank=1, world_size=2)]
    assert flags == [[[False, False, True]] * 2, [[True] * 3]]


def test_closing_while_a_pass_for_padding_starts_leaves_nothing_in_the_budget(monkeypatch):
    def start_late(layout, *arguments):
        begun.append(layout)
        if len(begun) == 3:  # after the epoch's own, and the first pass
            wait_until(lambda: layout.is_closed)
        return start(layout, *arguments)

    begun, start = [], Layout._new_section
    monkeypatch.setattr(Layout, "_new_section", start_late)
    with hr.Loader(hr.Stream(lambda: [1]).filter(bool).batch(1), steps=2, memory="1MiB") as loader:
        next(epoch := iter(loader))
        assert wait_until(lambda: len(begun) == 3)
        del epoch
    assert wait_until(lambda: not any(section.has_threads for section in begun[0].sections))
    assert not loader._resources.budget.tenants


def test_much_padding_is_logged(caplog):
    with caplog.at_level(logging.WARNING, "headrace"):
        list(hr.Loader(hr.Stream(lambda: range(95)).batch(5), steps=20))
        assert not caplog.text
        list(hr.Loader(hr.Stream(lambda: range(50)).batch(5), steps=20))
    assert "ended after 10 of its 20 steps" in caplog.text


def test_a_loader_inside_a_stream_is_not_divided_twice():
    def rank_of(rank):
        inner = hr.Loader(hr.Pipeline(range(8)), rank=rank, world_size=2)
        return list(hr.Loader(hr.Stream(lambda: inner), rank=rank, world_size=2, steps=4))

    assert [rank_of(0), rank_of(1)] == [[0, 2, 4, 6], [1, 3, 5, 7]]


@pytest.mark.parametrize("sizes", [(1,), (2,), (2, 3)])
def test_a_loader_inside_a_stream_has_the_streams_ranks(monkeypatch, sizes):
    monkeypatch.setenv("RANK", "5")
    monkeypatch.setenv("WORLD_SIZE", "8")
    plan, state, seen = hr.Stream(lambda: hr.Loader(SAMPLES[:23], executor="inline")).batch(2), None, []
    for number, world_size in enumerate(sizes, 1):
        loaders = ranks_of(plan, world_size, state, steps=12 // world_size)
        seen += steps_of(loaders, 2 if number < len(sizes) else None)
        state = loaders[0].state_dict()
    assert sorted(real(seen)) == sorted(sample["id"] for sample in SAMPLES[:23])


def test_padding_does_not_move_an_inner_loader_to_another_epoch_than_the_other_ranks():
    def rank_of(rank):
        inner = hr.Loader(SAMPLES, rank=rank, world_size=2, executor="inline")
        kept = hr.Stream(lambda: inner).filter(lambda sample: rank == 0 or sample["luck"] < 0.5)
        list(hr.Loader(kept, rank=rank, world_size=2, steps=52, executor="inline"))
        return inner.epoch

    assert [rank_of(0), rank_of(1)] == [1, 1]


def test_a_function_that_takes_a_context_says_who_divides_its_data():
    def generate(context):
        logging.debug("on rank %d", context.rank)
        return range(6)

    with pytest.raises(ValueError, match=r"sharded=True.*sharded=False"):
        ranks_of(hr.Stream(generate), 2, steps=3)
    assert steps_of(ranks_of(hr.Stream(generate, sharded=False), 2, steps=3)) == [(0, 1), (2, 3), (4, 5)]
    assert steps_of(ranks_of(hr.Stream(generate, sharded=True), 2, steps=2)) == [(0, 0), (1, 1)]
    assert list(hr.Loader(hr.Stream(generate))) == list(range(6))


@pytest.mark.parametrize("steps", [(None, 5), (5, None)])
def test_a_state_says_when_only_steps_keeps_it_from_loading(steps):
    before, after = (hr.Loader(STREAMS["shuffled"], steps=count) for count in steps)
    with pytest.raises(ValueError, match=f"saved {'with' if steps[0] else 'without'} steps="):
        after.load_state_dict(before.state_dict())


def test_a_jax_that_cannot_say_whether_it_is_distributed_is_passed_over(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(distributed=SimpleNamespace()))
    assert hr.Loader(SAMPLES).world_size == 1


def test_a_generator_that_starts_a_loader_too_late_is_refused():
    def generate():
        yield 0
        yield from hr.Loader(SAMPLES, executor="inline")

    with pytest.raises(RuntimeError, match="before the first yield"):
        list(hr.Loader(hr.Stream(generate), rank=0, world_size=2, steps=2))


def test_a_failure_names_the_rank_and_the_item():
    with pytest.raises(ZeroDivisionError) as caught:
        list(hr.Loader(STREAMS["divides itself"].map(lambda x: 1 // (x - 5)), rank=1, world_size=2, steps=9))
    assert "item 2 of rank 1's part of the stream" in notes(caught.value)


@pytest.mark.parametrize("names", [("RANK", "WORLD_SIZE"), ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM")])
def test_ranks_come_from_the_launchers_variables(monkeypatch, names):
    loader = hr.Loader(numbers := hr.Pipeline(range(6)))
    for name, value in zip(names, "23", strict=True):
        monkeypatch.setenv(name, value)
    assert (loader.rank, loader.world_size, len(loader), list(loader)) == (2, 3, 2, [2, 5])
    assert list(hr.Loader(numbers, world_size=1)) == list(numbers) == list(range(6))
    monkeypatch.setenv(names[0], "3")
    with pytest.raises(ValueError, match=f"{names[0]}='3' and {names[1]}='3' name no rank"):
        hr.Loader(numbers)


@pytest.mark.parametrize(
    ("plan", "options", "message"),
    [
        (SAMPLES, {"rank": 1}, "go together"),
        (SAMPLES, {"world_size": 2}, "go together"),
        (SAMPLES, {"rank": 2, "world_size": 2}, "not among 2 ranks"),
        (SAMPLES, {"tail": "wrap"}, "tail must be one of 'pad', 'drop'"),
        (SAMPLES, {"steps": 5}, "steps= is for streams"),
        (STREAMS["plain"], {"rank": 0, "world_size": 2}, "needs steps="),
        (STREAMS["plain"], {"steps": 5, "tail": "drop"}, "no uneven last step"),
    ],
)
def test_bad_arguments(plan, options, message):
    with pytest.raises(ValueError, match=message):
        hr.Loader(plan, **options)


@pytest.mark.parametrize("stints", [[[0, 5, 1]], [[2, 5, 6]], [[2]], "many"])
def test_damaged_stints_are_refused(stints):
    loader = hr.Loader(STREAMS["plain"], steps=5)
    with pytest.raises(ValueError, match="the state is damaged"):
        loader.load_state_dict(loader.state_dict() | {"stints": stints})
