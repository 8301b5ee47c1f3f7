"""Every batch is cut by sample, or refused."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from device.kits import step_for, tight

import headrace as hr
from headrace.device.batches import Samples
from headrace.device.layouts import Layouts
from headrace.device.parts import map_parts

pytestmark = pytest.mark.usefixtures("quick_collections")


@dataclasses.dataclass(frozen=True)
class Pair:
    x: object
    y: object


def image(i):
    return np.full((3, 4, 4), i, np.float32)


def boxes(i, count):
    return np.full((count, 4), i, np.float32)


def target(i, count):
    return {"boxes": boxes(i, count), "labels": np.full(count, i)}


def stacked(ids):
    return np.stack([image(i) for i in ids])


def zipped(samples):
    return tuple(zip(*samples, strict=True))


# Each makes the batch of the samples with these ids.
COLLATES = {
    "fields": lambda ids: [stacked(ids), np.array(ids)],
    "settings": lambda ids: (np.array(ids), tuple(map(str, ids)), 0.5, [8] * 7),
    "dataclass": lambda ids: Pair(np.array(ids), list(ids)),
    "zipped targets": lambda ids: zipped((image(i), target(i, i)) for i in ids),
    "zipped targets of three boxes": lambda ids: zipped((image(i), target(i, 3)) for i in ids),
    "zipped in a list": lambda ids: list(zipped((image(i), target(i, 3)) for i in ids)),
    "zipped boxes": lambda ids: zipped((image(i), boxes(i, i)) for i in ids),
    "zipped tokens": lambda ids: zipped(([i] * (i + 1), i) for i in ids),
    "lists of targets": lambda ids: ([image(i) for i in ids], [target(i, 3) for i in ids]),
    "images beside a tuple": lambda ids: (stacked(ids), tuple(target(i, i) for i in ids)),
    "ragged list": lambda ids: {"x": stacked(ids), "boxes": [boxes(i, i) for i in ids]},
    "scales in a tuple": lambda ids: {"x": np.array(ids), "scales": (stacked(ids),) * 3},
}
# The shapes of these allow another reading at one size or at all, and need `lists=`.
UNCLEAR = {
    "views": ("fields", lambda ids: {"views": [stacked(ids), stacked(ids) + 9]}),
    "labelled views": ("fields", lambda ids: [[stacked(ids), stacked(ids) + 9], np.array(ids)]),
    "encodings": ("fields", lambda ids: ([{"ids": np.array(ids)}] * 3, np.array(ids))),
    "two boxes each": ("samples", lambda ids: {"x": stacked(ids), "boxes": [boxes(i, 2) for i in ids]}),
    "zipped pictures": ("samples", lambda ids: zipped((image(i), image(-i)) for i in ids)),
    "zipped labels": ("samples", lambda ids: zipped((image(i), i) for i in ids)),
    "pictures": ("samples", lambda ids: [image(i) for i in ids]),
    "pairs": ("samples", lambda ids: [(image(i), i) for i in ids]),
    "records": ("samples", lambda ids: [{"image": image(i), "id": i} for i in ids]),
}


def is_cut_right(collate, count, layouts=None):
    def listed(batch):
        return map_parts(batch, lambda leaf: leaf.tolist() if hasattr(leaf, "tolist") else leaf)

    samples = Samples(collate(list(range(count))), layouts)
    if samples.doubt:
        raise ValueError(samples.doubt)
    return samples.count == count and listed(samples.take(1, count)) == listed(collate(list(range(1, count))))


@pytest.mark.parametrize("name", COLLATES)
def test_a_batch_is_cut_by_sample(name):
    assert [count for count in range(2, 6) if not is_cut_right(COLLATES[name], count)] == []


@pytest.mark.parametrize("name", UNCLEAR)
def test_an_unclear_batch_is_refused_until_it_is_explained(name):
    (lists, collate), refusals = UNCLEAR[name], []
    for count in range(2, 6):
        assert is_cut_right(collate, count, Layouts(lists))
        try:
            assert is_cut_right(collate, count)
        except ValueError as error:
            refusals.append(str(error))
    assert refusals
    assert all(f'lists="{lists}"' in refusal for refusal in refusals)


@pytest.mark.parametrize("name", ["labelled views", "encodings", "two boxes each", "zipped labels"])
def test_an_earlier_batch_settles_a_short_last_one(name):
    layouts = Layouts()
    assert all(is_cut_right(UNCLEAR[name][1], count, layouts) for count in (5, 3, 2))


def test_a_size_is_not_cut_when_a_last_batch_is_as_long():
    layouts = Layouts()
    assert all(is_cut_right(lambda ids: (np.array(ids), [8, 9]), count, layouts) for count in (4, 2))


def test_an_object_that_hides_its_arrays_is_refused():
    with pytest.raises(ValueError, match="field 0 is a SimpleNamespace, whose arrays cannot be cut"):
        Samples((SimpleNamespace(images=stacked([0, 1])), np.arange(2)))


def test_views_train_whole_or_by_sample_and_never_view_by_view(kit, caplog):
    def loss_fn(model, batch):
        first, second = batch["views"]
        return ((model(first) - model(second)) ** 2).mean()

    batch = {"views": [kit.batch(6, seed=seed)["x"] for seed in range(2)]}
    whole, split = kit.mlp(), kit.mlp()
    step_for(kit, whole, loss_fn)(batch)
    assert "field 'views' may hold 2 samples, or 2 fields" in caplog.text
    with pytest.raises(ValueError, match='lists="fields"'):
        step_for(kit, split, loss_fn, micro_batch=1)(batch)
    with pytest.raises(ValueError, match='lists="fields"'):
        hr.device.plan(split, loss_fn, batch)
    step_for(kit, split, loss_fn, micro_batch=1, lists="fields")(batch)
    assert kit.difference(whole, split) < 1e-6


def test_lengths_that_agree_by_chance_cost_only_that_batch_its_split(kit):
    def batch(*counts):
        return kit.batch(2) | {"boxes": [kit.lib.ones([count, 4]) for count in counts]}

    step, sizes = step_for(kit, kit.mlp(), micro_batch=1), []
    for counts in ((2, 2), (1, 5), (2, 2)):
        step(batch(*counts))
        sizes.append(step.micro_batch)
    assert sizes == [2, 1, 1]
    with pytest.raises(hr.device.OutOfMemory, match=r'cannot be split: .* lists="samples"'):
        step_for(kit, kit.mlp(), tight(kit, 1))(batch(2, 2))
