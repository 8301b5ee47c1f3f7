"""A field follows the boxes, and is padded with them, only if it is declared to."""

import numpy as np
import pytest
from support import photo, save

import headrace as hr
from headrace.vision import CenterCrop, Load

CROP = CenterCrop(20)
INSIDE, OUTSIDE = [25, 15, 35, 25], [0, 0, 4, 4]


def sample(*boxes, **fields):
    boxes = np.float32(boxes).reshape(-1, 4)
    return {"image": photo(40, 60), "boxes": boxes, "labels": np.arange(len(boxes)), **fields}


def copied(record):
    return {name: record[name] for name in record}


def test_a_field_that_may_be_per_box_stops_the_run():
    records = [sample(OUTSIDE, INSIDE, INSIDE, mean=np.float32([1, 2, 3]))] * 4
    with pytest.raises(ValueError, match=r"'mean' may have one entry for each box.*box_fields="):
        list(hr.Loader(hr.Pipeline(records).map(Load(CROP)), on_error="drop"))
    batch = hr.Pipeline(records).map(Load(CROP, box_fields=[])).batch(2)[0]
    assert (batch["mean"].tolist(), batch["labels"].tolist()) == ([[1, 2, 3]] * 2, [[1, 2]] * 2)


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_declarations_last_through_maps_workers_and_a_cache(tmp_path, executor):
    save(tmp_path / "a.png", photo(40, 60))
    faces = "0 0 4 4 2 0 0 1 0 1\n25 15 10 10 1 0 0 0 0 0\n"
    (tmp_path / "gt.txt").write_text(f"a.png\n2\n{faces}a.png\n4\n{faces}{faces}")
    faces = hr.sources.wider(tmp_path / "gt.txt").map(
        lambda face: copied(face) | {"order": list(range(len(face["boxes"]))), "tags": ["x", "y"]}
    )
    cached = faces.map(Load(box_fields="order")).cache(tmp_path / "cache")
    for _ in range(2):
        (batch,) = hr.Loader(cached.map(copied).map(Load(CROP)).batch(2), executor=executor, workers=1)
        assert (batch["order"].tolist(), batch["blur"].tolist()) == ([[1, 0], [1, 3]], [[1, 0], [1, 1]])
        assert batch["tags"] == [["x", "x"], ["y", "y"]] and not batch["difficult"].any()
        assert "box_fields" not in batch


def test_a_field_that_comes_after_the_declaration_is_not_covered_by_it():
    first = Load(box_fields=["weights"])(sample(OUTSIDE, INSIDE, weights=[5, 6])) | {"area": [16, 100]}
    with pytest.raises(ValueError, match="'area' may have"):
        Load(CROP)(first)
    second = Load(CROP, box_fields=["area"])(first)
    assert (second["weights"], second["area"]) == ([6], [100])


def test_a_pose_of_the_whole_image_is_not_taken_for_wider_faces():
    with pytest.raises(ValueError, match="'pose' may have"):
        Load(CROP)(sample(OUTSIDE, INSIDE, pose=np.float32([0.5, 0.1])))


def test_old_cache_entries_are_outdated_only_where_fields_were_named():
    record = sample(INSIDE, crowd=np.zeros(1, bool))
    assert [Load(box_fields=named).outdates_cache_1(record) for named in (None, [])] == [False, True]
    with pytest.raises(ValueError, match="box_fields="):
        Load().outdates_cache_1(record | {"size": [7]})


@pytest.mark.parametrize("collate", [None, hr.Pad()])
@pytest.mark.parametrize("counts", [(2, 2), (1, 2), (0, 3)])
def test_a_batch_has_one_structure_whatever_its_counts(collate, counts):
    samples = [
        sample(*[INSIDE] * n, points=np.ones((n, 2)), names=["a"] * n, outlines=[(1, 2)] * n, size=[40, 60])
        for n in counts
    ]
    declared = [dict(one, box_fields=["points", "names", "outlines"]) for one in samples]
    batch = hr.Pipeline(declared).batch(2, collate=collate)[0]
    assert (batch["points"].shape, batch["size"].tolist()) == ((2, max(counts), 2), [[40, 60]] * 2)
    assert batch["names"] == [["a"] * n for n in counts]
    assert batch["outlines"] == [[(1, 2)] * n for n in counts]
    with pytest.raises(ValueError, match="box_fields="):
        hr.Pipeline(samples).batch(2, collate=collate)[0]


def test_numbers_of_a_chance_length_are_never_padded_as_boxes_are():
    samples = [sample(INSIDE, INSIDE, size=[40, 60])] * 2
    assert hr.Pipeline(samples).batch(2)[0]["size"].tolist() == [[40, 60]] * 2
    with pytest.raises(ValueError, match="'size' may have"):
        hr.Pad(value=9, multiple=4)(samples)
    said = [dict(one, box_fields=[]) for one in samples]
    assert hr.Pad(value=9, multiple=4)(said)["size"][0].tolist() == [40, 60, 9, 9]


def test_ragged_entries_are_not_left_to_chance():
    ragged = sample(INSIDE, INSIDE, outlines=[[1, 2], [1, 2, 3, 4]], box_fields=["outlines"])
    with pytest.raises(ValueError, match="make each entry a tuple"):
        hr.Pipeline([ragged]).batch(1)[0]
