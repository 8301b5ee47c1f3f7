from collections import namedtuple

import numpy as np
import pytest
from support import plain

import headrace as hr

Pair = namedtuple("Pair", "x y")


def batch_of(samples, **options):
    return hr.Loader(hr.Pipeline(samples).batch(len(samples), **options)).peek()


@pytest.mark.parametrize("side", [2, 200])
def test_nests_keep_their_structure(side):
    samples = [
        {
            "pair": Pair(np.full((side, side), i, "f4"), i),
            "ids": [i, 7],
            "more": [("a", 0.5), True],
            "no": None,
        }
        for i in range(2)
    ]
    expected = {
        "pair": Pair(np.stack([np.zeros((side, side), "f4"), np.ones((side, side), "f4")]), np.int64([0, 1])),
        "ids": np.int64([[0, 7], [1, 7]]),
        "more": [(["a", "a"], np.array([0.5, 0.5])), np.array([True, True])],
        "no": [None, None],
    }
    assert plain(batch_of(samples)) == plain(expected)


@pytest.mark.parametrize("length", [3, 50_000])
def test_mixed_dtypes_are_promoted_and_not_cast_to_the_first(length):
    batch = batch_of([np.ones(length, np.uint8), np.full(length, 0.5, np.float32)])
    assert batch.dtype == np.float32
    assert batch[:, 0].tolist() == [1, 0.5]


def test_mixed_numbers_are_promoted():
    assert batch_of([1, 2.5]).tolist() == [1, 2.5]


def test_large_integers_keep_their_values():
    for ids in ([2**63 + 1, 12345678901234567], [2**63 + 1, -1]):
        assert batch_of(ids).tolist() == ids


@pytest.mark.parametrize("length", [5, 50_000])
def test_unequal_shapes_name_the_field_and_both_samples(length):
    samples = [{"path": f"{i}.wav", "audio": np.zeros(length + (i == 2))} for i in range(3)]
    with pytest.raises(ValueError, match="cannot stack field 'audio'") as caught:
        batch_of(samples)
    message = str(caught.value)
    assert f"sample 0 has shape ({length},), sample 2 has ({length + 1},)" in message
    assert message.splitlines()[1:] == [
        "  sample 0 is index 0 (0.wav)",
        "  sample 2 is index 2 (2.wav)",
        "  Only the last axis differs. To pad it, pass collate=headrace.Pad().",
    ]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([{"a": 1}, {"b": 1}], r"has keys \['a'\], sample 1 has keys \['b'\]"),
        ([(1, 2), (1,)], "has 2 items, sample 1 has 1 items"),
        ([{"a": 1}, {"a": None}], "field 'a': sample 0 is of type int, sample 1 is None"),
        ([1, "1"], "sample 1 is of type str"),
        ([[1, 2], [1]], r"shape \(2,\), sample 1 has \(1,\)"),
    ],
)
def test_unequal_structures_are_explained(samples, message):
    with pytest.raises(ValueError, match=message):
        batch_of(samples)


def test_a_users_collate_gets_the_list_of_samples():
    assert batch_of(["a", "b"], collate="-".join) == "a-b"
