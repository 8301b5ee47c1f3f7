"""A source and three kinds of stage, added from docs/architecture.md without a change in engine/."""

import numpy as np
import pytest

import headrace as hr
from headrace.core import context
from headrace.core.protocols import LATER, Source, Stage

EXECUTORS = ["inline", "threads", "processes"]


class Spans(Source):
    """Equal spans of a ramp, which are made when they are asked for."""

    def __init__(self, count, width=4):
        self._count, self._width = count, width

    def __len__(self):
        return self._count

    def __getitem__(self, index):
        return {"id": index, "values": np.arange(self._width) + index * self._width}

    def describe_record(self, index):
        return f"span {index} of the ramp"


class Pieces(Stage):
    """Gives none, one or two of a span's values, each with a draw."""

    is_built_in = gives_several = True

    def __call__(self, record):
        rng = context.current().rng()
        return [{"value": value, "draw": rng.random()} for value in record["values"][: record["id"] % 3]]


class Mix(Stage):
    is_built_in = True
    partners = 2

    def __call__(self, records):
        return {"ids": np.array([r["id"] for r in records]), "sum": sum(r["values"] for r in records)}


class Double(Stage):
    """Doubles even spans together, and leaves odd ones to `__call__`."""

    is_built_in = runs_many = True

    def __call__(self, record):
        return {"values": record["values"] * 2, "together": False}

    def run_many(self, records, group):
        return [LATER if r["id"] % 2 else {"values": r["values"] * 2, "together": True} for r in records]


class RefusesFive(Stage):
    is_built_in = gives_several = True

    def __call__(self, record):
        if record["id"] == 5:
            raise ValueError("no fives")
        return [record, record]


def plain(batches):
    return [{name: np.asarray(field).tolist() for name, field in batch.items()} for batch in batches]


def data(batches):
    return [{name: field for name, field in batch.items() if name != "together"} for batch in batches]


def load(pipeline, executor, **options):
    return hr.Loader(pipeline, executor=executor, workers=2, seed=3, **options)


def run(pipeline, executor):
    with load(pipeline, executor) as loader:
        return plain(loader)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_stage_gives_several_samples(executor):
    pipeline = hr.Pipeline(Spans(9)).map(Pieces()).batch(4)
    batches = run(pipeline, executor)
    assert [batch["value"] for batch in batches] == [[4, 8, 9, 16], [20, 21, 28, 32], [33]]
    assert len({draw for batch in batches for draw in batch["draw"]}) == 9
    assert batches == run(pipeline, "inline")


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_stage_gets_partners(executor):
    pipeline = hr.Pipeline(Spans(8)).map(Mix()).batch(8)
    [batch] = run(pipeline, executor)
    ids = np.array(batch["ids"])
    assert ids[:, 0].tolist() == list(range(8))
    assert len(set(ids[:, 1:].flat)) > 2
    assert batch["sum"] == (ids.sum(axis=1)[:, None] * 4 + np.arange(4) * 3).tolist()
    assert [batch] == run(pipeline, "inline")


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_stage_runs_many(executor):
    batches = run(hr.Pipeline(Spans(256)).map(Double()).batch(16), executor)
    assert [batch["values"] for batch in batches] == (np.arange(1024).reshape(16, 16, 4) * 2).tolist()
    # A task of one sample skips `run_many`, and timing decides where tasks are cut.
    together = np.ravel([batch["together"] for batch in batches])
    assert together[::2].any() and not together[1::2].any()


@pytest.mark.parametrize("executor", EXECUTORS)
def test_an_error_names_the_record(executor):
    with pytest.raises(ValueError, match="no fives") as caught:
        run(hr.Pipeline(Spans(8)).map(RefusesFive()).batch(4), executor)
    assert "map 1 (RefusesFive) failed on index 5, span 5 of the ramp" in caught.value.__notes__[-1]


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("stage", [Pieces(), Mix(), Double()], ids=lambda stage: type(stage).__name__)
def test_resuming(stage, executor):
    pipeline = hr.Pipeline(Spans(12)).shuffle().map(stage).batch(2)
    with load(pipeline, "inline") as loader:
        steps = [(plain([batch])[0], loader.state_dict()) for batch in loader]
    with load(pipeline, executor) as loader:
        for done in (1, 2, 3):
            loader.load_state_dict(steps[done - 1][1])
            assert data(plain(loader)) == data(batch for batch, _ in steps[done:])
