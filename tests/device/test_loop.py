"""`Step` in a real loop: outputs, accumulation, the gradient's norm and precision."""

import collections
import weakref

import numpy as np
import pytest
from device.kits import Kit, step_for, tight

import headrace as hr

pytestmark = pytest.mark.usefixtures("quick_collections")


def joined(kit, batches):
    return {key: kit.lib.concat([batch[key] for batch in batches]) for key in batches[0]}


def plain_norm(kit, model, loss):
    loss.backward()
    return float(np.sqrt(sum(float((p.grad**2).sum()) for p in model.parameters())))


@pytest.mark.parametrize("most", [7, 3, 1])
def test_outputs_are_those_of_the_whole_batch(kit, most):
    def loss_fn(model, batch):
        logits = model(batch["x"])
        hits = logits.argmax(1) == batch["y"]
        return {
            "loss": kit.cross_entropy(logits, batch["y"]),
            "logits": logits,
            "accuracy": hits.to(kit.lib.float32).mean(),
            "hits": hits.sum(),
            "more": {"labels": batch["y"].tolist(), "size": float((logits**2).mean().detach()), "name": "a"},
        }

    model, batch = kit.mlp(), kit.batch(7, seed=1)
    wanted, step = loss_fn(model, batch), step_for(kit, model, tight(kit, most, loss_fn))
    for call in (step.evaluate, step):
        call(batch)
        found = step.outputs
        assert list(found) == ["logits", "accuracy", "hits", "more"]
        assert not found["logits"].requires_grad if kit.is_torch else found["logits"].stop_gradient
        np.testing.assert_allclose(found["logits"].numpy(), wanted["logits"].detach().numpy(), atol=1e-6)
        assert int(found["hits"]) == int(wanted["hits"]) > 0
        assert float(found["accuracy"]) == pytest.approx(float(wanted["accuracy"]))
        assert found["more"] == wanted["more"] | {"size": pytest.approx(wanted["more"]["size"])}


def test_a_bare_pair_is_refused_with_both_forms(kit):
    model, batch = kit.mlp(), kit.batch(2)
    before = kit.state(model)
    with pytest.raises(TypeError, match=r'return loss\n  return \{"loss": loss, "weight"'):
        step_for(kit, model, lambda *a: (kit.loss_fn(*a), 0.0))(batch)
    with pytest.raises(TypeError, match="a tuple of 2"):
        hr.device.plan(model, lambda *a: (kit.loss_fn(*a), 0.0), batch)
    with pytest.raises(TypeError, match=r"returned \['cost'\], but no \"loss\""):
        step_for(kit, model, lambda *a: {"cost": kit.loss_fn(*a)})(batch)
    assert kit.difference(model, before) == 0


def test_outputs_that_cannot_be_joined_are_named(kit):
    def loss_fn(model, batch):
        return {"loss": kit.loss_fn(model, batch), "pairs": batch["x"] @ batch["x"].T}

    step = step_for(kit, kit.mlp(), loss_fn, micro_batch=2)
    step(kit.batch(3))
    with pytest.raises(ValueError, match=r"field 'pairs' has rows of the shapes \[\(1,\), \(2,\)\]"):
        step.outputs["pairs"]


@pytest.mark.parametrize("later", [4, 3, 1])
def test_running_out_of_memory_changes_no_outputs_meaning(kit, later):
    def loss_fn(model, batch):
        x, ids = batch["x"], batch["id"]
        summaries = {"mean": x.mean().reshape([1]), "table": x[:, :3].T @ x[:, :3]}
        flags = {"all": (ids >= 0).all(), "none": bool((ids < 0).any()), "some": (ids > 0).all()}
        return {"loss": kit.loss_fn(model, batch), "ids": ids, **summaries, **flags}

    most, batch = 6, kit.batch(6) | {"id": kit.tensor(np.arange(6))}
    step = step_for(kit, kit.mlp(), tight(kit, lambda: most, loss_fn))
    step(batch)
    whole, most = step.outputs, later
    step(batch)
    split = step.outputs
    assert step.updated and step.micro_batch <= later and set(split) == set(whole)
    assert split["ids"].tolist() == list(range(6))
    assert split["mean"].tolist() == pytest.approx(whole["mean"].tolist(), abs=1e-6)
    assert split["all"].item() is True and split["none"] is False
    with pytest.raises(ValueError, match=r"field 'table' does not have a row for each sample.*\(3, 3\)"):
        split["table"]
    with pytest.raises(ValueError, match="field 'some' is true in some micro-batches and false in others"):
        split["some"]


class ModelOutput(collections.OrderedDict):
    __module__ = "transformers.utils.generic"


class CausalLMOutput(ModelOutput):
    pass


class Cache:
    pass


@pytest.mark.parametrize("kind", [ModelOutput, CausalLMOutput])
def test_a_language_models_output_is_weighed_by_its_labels(kind):
    kit = Kit("torch")

    def loss_fn(model, batch):
        assert all(cache() is None for cache in caches)
        logits, labels, cache = model(batch["x"]), batch.pop("labels"), Cache()
        caches.append(weakref.ref(cache))
        scored, labels = (logits[:, :-1], labels[:, 1:]) if kind is CausalLMOutput else (logits, labels)
        loss = kit.cross_entropy(scored.reshape([-1, 4]), labels.reshape([-1]))
        return kind(loss=loss, logits=logits, past_key_values=cache)

    ours, plain, batch, caches = kit.mlp(), kit.mlp(), kit.batch(6, 9), []
    labels = np.where(np.arange(9) < np.c_[[9, 2, 0, 0, 3, 1]], batch["y"].numpy(), -100)
    batch["labels"] = kit.tensor(labels)
    step = step_for(kit, ours, loss_fn, micro_batch=2)
    step(batch)
    kit.plain_step(plain, lambda *a: loss_fn(*a)["loss"], batch, kit.optimizer(plain))
    assert kit.difference(ours, plain) < 1e-6
    assert {key: tuple(value.shape) for key, value in step.outputs.items()} == {"logits": (6, 9, 4)}


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_accumulated_batches_update_as_one(kit, phase):
    ours, plain, updates = kit.mlp(), kit.mlp(), []
    step, optimizer = step_for(kit, ours, tight(kit, 4, phase=phase), accumulate=3), kit.optimizer(plain)
    batches = [kit.batch(size, seed=size) for size in (2, 7, 4, 3, 1)]
    for batch in batches:
        wanted = float(kit.loss_fn(ours, batch).detach())
        assert float(step(batch)) == pytest.approx(wanted, rel=1e-5)
        updates.append(step.updated)
        step.evaluate(batch, lambda model, part: model(part["x"]))
    for _ in range(2):
        step.flush()
        updates.append(step.updated)
    for group in (batches[:3], batches[3:]):
        kit.plain_step(plain, kit.loss_fn, joined(kit, group), optimizer)
    assert (updates, step.retries) == ([False, False, True, False, False, True, False], 1)
    assert kit.difference(ours, plain) < 1e-6


def test_a_batch_that_fails_leaves_the_accumulated_ones(kit):
    ours, plain, most = kit.mlp(), kit.mlp(), 9
    step = step_for(kit, ours, tight(kit, lambda: most, phase="backward"), accumulate=2)
    step(kit.batch(3))
    most = 0
    with pytest.raises(hr.device.OutOfMemory):
        step(kit.batch(2, seed=1))
    most = 9
    step(kit.batch(2, seed=2))
    kit.plain_step(
        plain, kit.loss_fn, joined(kit, [kit.batch(3), kit.batch(2, seed=2)]), kit.optimizer(plain)
    )
    assert kit.difference(ours, plain) < 1e-6


def test_sparse_gradients_accumulate_and_are_clipped(kit):
    def loss_fn(model, ids):
        return (model(ids) ** 2).mean()

    ours, plain = ((kit.seed(), kit.nn.Embedding(9, 4, sparse=sparse))[1] for sparse in (True, False))
    for accumulate in (2, 1):
        step = hr.device.Step(ours, loss_fn, kit.optimizer(ours, "sgd"), accumulate=accumulate, clip=0.01)
        for ids in ([0, 1, 1], [1, 8]) if accumulate == 2 else ([0, 1, 1, 1, 8],):
            step(kit.tensor(ids))
        norm, optimizer = (
            plain_norm(kit, plain, loss_fn(plain, kit.tensor([0, 1, 1, 1, 8]))),
            kit.optimizer(plain, "sgd"),
        )
        kit.nn.utils.clip_grad_norm_(plain.parameters(), 0.01)
        optimizer.step()
        kit.clear_gradients(optimizer)
        assert float(step.grad_norm) == pytest.approx(norm, rel=1e-5)
        assert kit.difference(ours, plain) < 1e-6


@pytest.mark.parametrize("clip", [None, 0.01])
def test_the_norm_is_the_whole_gradients_before_scaling_and_clipping(kit, clip):
    plain, batches = kit.mlp(), [kit.batch(5), kit.batch(3, seed=1)]
    scaler = kit.lib.amp.GradScaler("cpu") if kit.is_torch else None
    step = step_for(kit, kit.mlp(), clip=clip, scaler=scaler, micro_batch=2, accumulate=2)
    step(batches[0])
    assert step.grad_norm is None
    step(batches[1])
    wanted = plain_norm(kit, plain, kit.loss_fn(plain, joined(kit, batches)))
    assert float(step.grad_norm) == pytest.approx(wanted, rel=1e-5)


def test_precision_may_be_a_dtype(kit):
    model, batch = kit.mlp(width=256), kit.batch(64, 8)
    peaks = [
        hr.device.plan(model, kit.loss_fn, batch, precision=precision).peak()
        for precision in (kit.lib.bfloat16, "bfloat16", kit.lib.float32, None)
    ]
    assert peaks[0] == peaks[1] != peaks[2] == peaks[3]


def test_a_step_runs_in_the_dtype_it_is_given():
    kit = Kit("torch")
    step = hr.device.Step(kit.mlp(), kit.loss_fn, precision=kit.lib.bfloat16)
    assert step.evaluate(kit.batch(2), lambda model, batch: model(batch["x"])).dtype == kit.lib.bfloat16
