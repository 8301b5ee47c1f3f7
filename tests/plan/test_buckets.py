import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import notes

import headrace as hr


def records(lengths):
    return hr.Pipeline([{"id": i, "length": length} for i, length in enumerate(lengths)])


def waste(batches):
    padded = sum(len(batch["length"]) * batch["length"].max() for batch in batches)
    return 1 - sum(batch["length"].sum() for batch in batches) / padded


@settings(max_examples=80, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.floats(0.1, 20) | st.integers(1, 20), min_size=1, max_size=120),
    st.floats(20, 900),
    st.sampled_from([0, 0.1, 0.4, 1]),
    st.sampled_from([None, 1, 7]),
)
def test_each_sample_comes_once_within_every_limit(lengths, cap, most_waste, most):
    pipeline = records(lengths).bucket("length", cap, max_waste=most_waste, max_size=most)
    loader = hr.Loader(pipeline, executor="inline")
    for _ in range(2):
        batches = list(loader)
        assert len(batches) == len(loader)
        assert sorted(i for batch in batches for i in batch["id"]) == list(range(len(lengths)))
        assert max(len(batch["id"]) * batch["length"].max() for batch in batches) <= cap
        assert max(len(batch["id"]) for batch in batches) <= (most or len(lengths))
        assert waste(batches) <= most_waste + 1e-6


def test_utterances_stay_under_the_cap_and_are_mixed_anew_each_epoch():
    lengths = np.random.default_rng(0).uniform(7.3, 11.4, 2000)
    loader = hr.Loader(records(lengths).shuffle().bucket(lambda record: record["length"], max_padded=300))
    first, second = list(loader), list(loader)
    assert all(len(batch["id"]) * batch["length"].max() <= 300 for batch in first + second)
    assert len(first) == len(second) < 1.12 * lengths.sum() / 300
    same = {frozenset(batch["id"]) for batch in first} & {frozenset(batch["id"]) for batch in second}
    assert len(same) <= 3
    assert abs(np.corrcoef(range(len(first)), [batch["length"].max() for batch in first])[0, 1]) < 0.5


def test_planning_runs_no_map_and_the_default_collation_pads():
    calls = []
    pipeline = records([3, 2]).map(lambda r: calls.append(r) or np.ones(r["length"]))
    batches = pipeline.bucket("length", 6, max_waste=1)
    assert not calls
    padded, lengths = batches[0]
    assert (padded.shape, sorted(lengths)) == ((2, 3), [2, 3])


def test_a_substitute_keeps_the_batch_under_the_cap():
    def fragile(record):
        return record if record["id"] % 4 else 1 / 0

    pipeline = records(range(1, 61)).map(fragile).bucket("length", 120)
    batches = list(hr.Loader(pipeline, on_error="replace"))
    assert sum(len(batch["id"]) for batch in batches) == 60
    assert all(len(batch["id"]) * batch["length"].max() <= 120 for batch in batches)


def test_a_state_does_not_resume_on_other_buckets():
    state = hr.Loader(records(range(1, 9)).bucket("length", 16)).state_dict()
    with pytest.raises(ValueError, match="another length or order"):
        hr.Loader(records(range(8, 0, -1)).bucket("length", 16)).load_state_dict(state)


def test_what_cannot_be_bucketed_is_explained():
    with pytest.raises(ValueError, match="length 40 cannot stay under max_padded=30") as caught:
        records([1, 40]).bucket("length", 30)
    assert "bucket failed on index 1" in notes(caught.value)
    with pytest.raises(KeyError, match=r"before any map runs.*\['id', 'length'\]"):
        records([1]).bucket("duration", 30)
    with pytest.raises(ValueError, match="not nan"):
        records([np.nan]).bucket("length", 30)
    with pytest.raises(ValueError, match=r"cannot follow \.sample"):
        records([1]).sample([1]).bucket("length", 30)
    assert list(hr.Loader(records([]).bucket("length", 30))) == []


@pytest.mark.parametrize("cap", [3, 8, 30, 300])
def test_the_spoken_digits_waste_under_a_tenth(real_data, cap):
    digits = hr.sources.audio_manifest(real_data / "speech/fsdd")
    assert waste(list(digits.map(lambda r: {"length": r["duration"]}).bucket("duration", cap))) < 0.1
