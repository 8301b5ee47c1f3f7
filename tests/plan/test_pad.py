import numpy as np
import pytest
from support import plain

import headrace as hr


def test_tuples_gain_lengths_in_order_and_scalars_and_strings_none():
    samples = [(np.ones((2, 3), "f4"), "a", [0, 5], 1), (np.full((2, 1), 2, "f4"), "b", [], 2)]
    x = np.array([[[1, 1, 1]] * 2, [[2, 0, 0]] * 2], "f4")
    expected = x, ["a", "b"], np.int64([[0, 5], [0, 0]]), np.int64([1, 2]), np.int64([3, 1]), np.int64([2, 0])
    assert plain(hr.Pad()(samples)) == plain(expected)


def test_dicts_with_axes_and_values_by_field():
    samples = [{"boxes": np.ones((n, 4), "f4"), "labels": [7] * n, "image": np.zeros(2)} for n in (1, 3)]
    batch = hr.Pad({"boxes": 0, "labels": 0}, value={"labels": -1}, multiple=4)(samples)
    assert list(batch) == ["boxes", "labels", "image", "boxes_lengths", "labels_lengths"]
    assert batch["labels"].tolist() == [[7, -1, -1, -1], [7, 7, 7, -1]]
    assert batch["boxes"].sum(axis=2).tolist() == [[4, 0, 0, 0], [4, 4, 4, 0]]
    assert batch["boxes_lengths"].tolist() == [1, 3]


def test_padding_on_the_left_and_without_lengths():
    samples = [
        {"ids": [1, 2, 3], "x": np.ones((1, 2))},
        {"ids": [], "x": np.ones((2, 2))},
        {"ids": [4], "x": []},
    ]
    batch = hr.Pad(0, value=-1, multiple=2, side="left")(samples)
    assert batch["ids"].tolist() == [[-1, 1, 2, 3], [-1] * 4, [-1, -1, -1, 4]]
    assert batch["x"][:, :, 0].tolist() == [[-1, 1], [1, 1], [-1, -1]]
    assert batch["ids_lengths"].tolist() == [3, 0, 1]
    batch = hr.Pad(0, side={"ids": "left"}, lengths=False)(samples)
    assert list(batch) == ["ids", "x"]
    assert batch["ids"][2].tolist() == [0, 0, 4] and batch["x"][0, :, 0].tolist() == [1, 0]
    assert hr.Pad(lengths=False)([[1], [2, 3]]).tolist() == [[1, 0], [2, 3]]
    padded, label = hr.Pad(lengths=False)([([1], 7), ([2, 3], 8)])
    assert (padded.tolist(), label.tolist()) == ([[1, 0], [2, 3]], [7, 8])
    with pytest.raises(ValueError, match="side must be"):
        hr.Pad(side="front")


def test_boxes_and_their_fields_are_padded_as_the_default_collation_does():
    samples = [
        {"boxes": np.ones((n, 4), "f4"), "labels": np.full(n, 7), "crowd": np.ones(n, bool), "text": [1] * 3}
        for n in (0, 2)
    ]
    batch, default = hr.Pad(value=9)(samples), hr.Pipeline(samples).batch(2)[0]
    assert plain({key: batch[key] for key in default}) == plain(default)
    assert batch["labels"].tolist() == [[-1, -1], [7, 7]]
    assert hr.Pad(value={"labels": 80})(samples)["labels"][0].tolist() == [80, 80]


@pytest.mark.parametrize("samples", [[[1, 2], [3, 4]], [[], []], [[1]]])
def test_the_structure_does_not_depend_on_the_lengths(samples):
    padded, lengths = hr.Loader(hr.Pipeline(samples).batch(2, collate=hr.Pad())).peek()
    assert (padded.tolist(), padded.dtype, lengths.tolist()) == (samples, np.int64, list(map(len, samples)))


@pytest.mark.parametrize(
    ("pad", "samples", "message"),
    [
        (
            hr.Pad(),
            [np.ones((2, 3)), np.ones((4, 3))],
            r"sample 1 has \(4, 3\)\n.*\n  sample 1 is index 1\n.*axis",
        ),
        (hr.Pad({"audo": 0}), [{"audio": [1]}], r"names 'audo', but the fields are \['audio'\]"),
        (hr.Pad(side={"id": "left"}), [{"ids": [1]}], "side names 'id'"),
        (hr.Pad(value=-1), [np.ones(2, np.uint8)], "cannot hold the padding value -1"),
        (hr.Pad(axis=2), [np.ones(2)], "cannot pad axis 2"),
        (hr.Pad(), [{"x": [1], "x_lengths": 1}], "overwrite the field 'x_lengths'"),
        (hr.Pad(), [([1], 2), (None, 2)], "sample 1 is None"),
    ],
)
def test_mistakes_are_explained(pad, samples, message):
    with pytest.raises(ValueError, match=message):
        hr.Loader(hr.Pipeline(samples).batch(2, collate=pad)).peek()
