"""`Step`'s decisions. Memory runs out where a test says so, by a request that the real allocator refuses."""

import random
import weakref

import numpy as np
import pytest
import torch
from device.kits import Kit, step_for, tight
from support import notes

import headrace as hr

pytestmark = pytest.mark.usefixtures("quick_collections")


@pytest.mark.parametrize("most", [7, 3, 1])
def test_any_split_gives_the_plain_loops_weights(kit, most):
    ours, plain = kit.mlp(), kit.mlp()
    step, optimizer = step_for(kit, ours, tight(kit, most)), kit.optimizer(plain)
    for seed in range(3):
        batch = kit.batch(7, seed=seed)
        assert float(step(batch)) == pytest.approx(
            kit.plain_step(plain, kit.loss_fn, batch, optimizer), rel=1e-5
        )
    assert step.micro_batch <= most
    assert kit.difference(ours, plain) <= (0 if most == 7 else 1e-6)


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_a_failed_attempt_leaves_no_trace(kit, phase):
    def noisy(model, batch):
        return kit.loss_fn(model, batch) * (1 + random.random() + float(np.random.rand()))

    def train(most, **options):
        model = kit.mlp(kit.BatchNorm(16), kit.nn.Dropout(0.5))
        random.seed(0), np.random.seed(0)
        step = step_for(kit, model, tight(kit, most, noisy, phase), **options)
        step(kit.batch(8))
        return model, step.retries, (float(kit.lib.rand([])), random.random(), np.random.rand())

    (retried, retries, draws), (direct, none, same_draws) = train(2), train(8, micro_batch=2)
    assert (retries, none) == (2, 0)
    assert kit.difference(retried, direct) == 0
    assert draws == same_draws


def test_a_buffer_that_is_replaced_or_counts_is_put_back(kit):
    class Counting(kit.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", kit.lib.zeros([]))
            self.register_buffer("table", kit.lib.zeros([2, 2]))

        def forward(self, x):
            self.seen = self.seen + len(x)
            self.table.add_(kit.lib.ones([2, 2]))
            return x

    model = kit.mlp(Counting())
    step_for(kit, model, tight(kit, 4))(kit.batch(8))
    assert (float(model[1].seen), float(model[1].table.mean())) == (8, 2)


def test_torchs_engine_lets_go_of_a_failed_backward_pass():
    kit, saved = Kit("torch"), []

    def loss_fn(model, batch):
        assert all(storage() is None for storage in saved)
        hidden = model(batch["x"]).exp()
        waiting, failing = hidden.sin(), model[0].weight * 2
        if len(batch["x"]) > 4:
            saved.append(weakref.ref(hidden.untyped_storage()))
            failing.register_hook(lambda _: kit.exhaust())
        return waiting.sum() + failing.sum()

    step_for(kit, kit.mlp(), loss_fn)(kit.batch(8))
    assert len(saved) == 1


@pytest.mark.parametrize("lengths", [[9, 1, 2, 7, 3, 1], [0, 0, 4, 9, 0, 0]])
def test_unequal_token_counts_give_the_unsplit_gradient(kit, lengths):
    def by_token(model, batch):
        errors = kit.cross_entropy(
            model(batch["x"]).reshape([-1, 4]), batch["y"].reshape([-1]), reduction="none"
        )
        tokens = batch["mask"].sum()
        return {"loss": (errors.reshape([-1]) * batch["mask"].reshape([-1])).sum() / tokens, "weight": tokens}

    batch = kit.batch(6, 9) | {"mask": kit.tensor((np.arange(9) < np.c_[lengths]).astype(np.float32))}
    ours, plain = kit.mlp(), kit.mlp()
    wanted = kit.plain_step(plain, lambda *a: by_token(*a)["loss"], batch, kit.optimizer(plain))
    assert float(step_for(kit, ours, tight(kit, 2, by_token))(batch)) == pytest.approx(wanted, rel=1e-5)
    assert kit.difference(ours, plain) < 1e-6


def test_a_light_first_micro_batch_does_not_make_the_others_overflow():
    kit, scaler = Kit("torch"), torch.amp.GradScaler("cpu", init_scale=4096.0)

    def weighted(model, batch):
        errors = kit.cross_entropy(model(batch["x"]), batch["y"], reduction="none")
        return {"loss": (errors * batch["w"]).sum() / batch["w"].sum(), "weight": batch["w"].sum()}

    batch = kit.batch(4) | {"w": torch.tensor([1.0, 0, 900, 900])}
    step_for(kit, kit.mlp(), weighted, scaler=scaler, precision="float16", micro_batch=2)(batch)
    assert scaler.get_scale() == 4096


def test_sparse_gradients_are_weighted_too(kit):
    def by_id(model, batch):
        weights = batch["x"].reshape([-1, 1]) + kit.lib.ones([1], dtype=batch["x"].dtype)
        weights = weights.to(kit.lib.float32)
        loss = (model(batch["x"]) ** 2 * weights).sum() / weights.sum()
        return {"loss": loss, "weight": weights.sum(0)}  # of shape (1,)

    ours, plain = ((kit.seed(), kit.nn.Embedding(9, 4, sparse=True))[1] for _ in range(2))
    step = hr.device.Step(ours, tight(kit, 2, by_id), kit.optimizer(ours, "sgd"))
    for ids in ([0, 1, 1, 8], [7, 2, 2, 3]):
        batch = {"x": kit.tensor(ids)}
        step(batch)
        kit.plain_step(plain, lambda *a: by_id(*a)["loss"], batch, kit.optimizer(plain, "sgd"))
    assert kit.difference(ours, plain) < 1e-6


def test_a_split_too_fine_for_batch_norm_is_said_so(kit):
    model = kit.mlp(kit.BatchNorm(16))
    before = kit.state(model)
    with pytest.raises(
        ValueError, match="batch norm cannot train on so fine a split: the batch of 4 was split"
    ):
        step_for(kit, model, tight(kit, 1))(kit.batch(4))
    assert kit.difference(model, before) == 0
    model[1].eval()
    step_for(kit, model, tight(kit, 1))(kit.batch(4))
    assert kit.difference(model, before) > 0


def test_a_size_is_remembered_and_given_up_when_there_is_room_again(kit):
    most, batch, failed_at, sizes = 2, kit.batch(8), [], []
    step = step_for(kit, kit.mlp(), tight(kit, lambda: most))
    for number in range(32):
        most, before = 2 if number < 12 else 8, step.retries
        step(batch)
        failed_at += [number] * (step.retries > before)
        sizes.append(step.micro_batch)
    assert failed_at == [0, 9]
    assert sizes == [2] * 26 + [4] + [8] * 5


def test_an_outlier_does_not_lower_a_remembered_size(kit):
    most, sizes = 4, []
    step = step_for(kit, kit.mlp(), tight(kit, lambda: most))
    for most in (4, 4, 1, 4, 4):  # noqa: B007
        step(kit.batch(8))
        sizes.append(step.micro_batch)
    assert sizes == [4, 4, 1, 4, 4]


@pytest.mark.parametrize("scaled", [False, True])
def test_clipping_sees_the_whole_unscaled_gradient(kit, scaled, monkeypatch):
    ours, plain, batch = kit.mlp(), kit.mlp(), kit.batch(6)
    if not kit.is_torch:  # or its scaler gives up, since nothing has run in float16
        monkeypatch.setattr(kit.lib.amp.grad_scaler.amp_global_state(), "amp_dtype", "float16")
    with monkeypatch.context() as patch:
        if not kit.is_torch:  # its scaler turns itself off on a CPU, where the kernels work all the same
            patch.setattr(kit.lib.base.core.Place, "is_gpu_place", lambda _: True)
        scaler = torch.amp.GradScaler("cpu") if kit.is_torch else kit.lib.amp.GradScaler()
    assert float(scaler.scale(kit.lib.ones([])).sum()) > 1000
    step_for(kit, ours, tight(kit, 3), clip=0.01, scaler=scaler if scaled else None)(batch)
    kit.loss_fn(plain, batch).backward()
    assert float(kit.nn.utils.clip_grad_norm_(plain.parameters(), 0.01)) > 0.1
    kit.optimizer(plain).step()
    assert kit.difference(ours, plain) < 1e-7


def test_an_overflow_in_one_micro_batch_skips_the_update_and_lowers_the_scale():
    kit, scaler = Kit("torch"), torch.amp.GradScaler("cpu", init_scale=1024.0)
    model, batch = kit.mlp(), kit.batch(4)
    before, batch["x"][3, 0] = kit.state(model), float("inf")
    step_for(kit, model, tight(kit, 2), scaler=scaler, precision="bfloat16")(batch)
    assert (kit.difference(model, before), scaler.get_scale()) == (0, 512)


def test_running_out_while_clipping_changes_nothing(kit):
    model, failures = kit.mlp(kit.BatchNorm(16)), [kit.exhaust]
    scaler, before = torch.amp.GradScaler("cpu") if kit.is_torch else None, kit.state(model)
    step = step_for(kit, model, clip=lambda: failures and failures.pop()(), scaler=scaler)
    with pytest.raises(hr.device.OutOfMemory, match="as they were before") as caught:
        step(kit.batch(4))
    assert (caught.value.half_applied, kit.difference(model, before)) == (False, 0)
    step(kit.batch(4))
    assert kit.difference(model, before) > 0


def test_a_half_applied_update_is_said_so_and_stops_the_training(kit):
    model = kit.mlp()
    optimizer = kit.optimizer(model)
    step, update = hr.device.Step(model, kit.loss_fn, optimizer), optimizer.step
    step(kit.batch(4))
    optimizer.step = lambda: (update(), kit.exhaust())
    with pytest.raises(hr.device.OutOfMemory, match="may have been updated") as caught:
        step(kit.batch(4))
    assert caught.value.half_applied
    with pytest.raises(RuntimeError, match="Load a checkpoint"):
        step(kit.batch(4))


def test_evaluation_splits_on_its_own_and_keeps_each_layers_mode(kit):
    model, batch = kit.mlp(kit.BatchNorm(16), kit.nn.Dropout(0.5)), kit.batch(7)
    model.eval()
    loss, outputs, before = kit.loss_fn(model, batch).detach(), model(batch["x"]).detach(), kit.state(model)
    model.train()
    model[1].eval()
    step = hr.device.Step(model, tight(kit, 2))
    assert float(step.evaluate(batch)) == pytest.approx(float(loss), rel=1e-5)
    found = step.evaluate(batch, lambda model, part: {"out": model(part["x"]), "ids": part["y"].tolist()})
    np.testing.assert_allclose(found["out"].numpy(), outputs.numpy(), atol=1e-6)
    assert (found["ids"], step.micro_batch, kit.difference(model, before)) == (batch["y"].tolist(), 2, 0)
    assert [model[1].training, model[2].training] == [False, True]
    with pytest.raises(ValueError, match="the result is a single value"):
        step.evaluate(batch, kit.loss_fn)
    with pytest.raises(TypeError, match="no optimizer"):
        step(batch)


def test_evaluation_joins_a_list_of_whole_outputs_item_by_item(kit):
    step, batch = hr.device.Step(kit.mlp(), kit.loss_fn, micro_batch=3), kit.batch(5)
    scales = step.evaluate(batch, lambda model, part: [model(part["x"])] * 3)
    assert [tuple(scale.shape) for scale in scales] == [(5, 4)] * 3
    assert len(step.evaluate(kit.batch(6), lambda model, part: list(model(part["x"])[:, :3]))) == 6


def test_what_a_layer_does_for_evaluation_is_undone(kit):
    class Merging(kit.Layer):
        """Like an adapter, which is added to the weights for evaluation."""

        def __init__(self):
            super().__init__()
            self.inner, self.is_merged = kit.mlp(), False

        def forward(self, x):
            return self.inner(x)

        def train(self, mode=True):
            with kit.lib.no_grad():
                self.inner[0].bias.add_(kit.lib.ones([16]) * (int(not mode) - self.is_merged))
            self.is_merged = not mode
            if kit.is_torch:
                return super().train(mode)
            return super().train() if mode else super().eval()

        def eval(self):
            return self.train(False)

    model, batch = Merging(), kit.batch(2)
    before = kit.state(model)
    hr.device.plan(model, kit.loss_fn, batch, evaluation=True)
    assert kit.difference(model, before) == 0
    hr.device.Step(model, kit.loss_fn).evaluate(batch)
    assert not model.is_merged
    assert kit.difference(model, before) < 1e-6


def test_another_error_is_not_retried(kit):
    def loss_fn(model, batch):
        return tight(kit, 2)(model, batch) + batch["z"]

    step = step_for(kit, kit.mlp(), loss_fn)
    with pytest.raises(KeyError) as caught:
        step(kit.batch(4))
    assert "split into micro-batches of at most 2" in notes(caught.value)
    assert step.retries == 1


def test_a_loss_function_may_pop_from_the_batch_but_not_change_its_tensors(kit):
    def popping(model, batch):
        return kit.cross_entropy(model(batch["x"]), batch.pop("y"))

    def scaling(model, batch):
        batch["x"].add_(batch["x"])
        return kit.loss_fn(model, batch)

    assert float(step_for(kit, kit.mlp(), tight(kit, 2, popping))(kit.batch(4))) > 0
    with pytest.raises(hr.device.OutOfMemory, match="changed the batch in place"):
        step_for(kit, kit.mlp(), tight(kit, 2, scaling))(kit.batch(4))


def test_a_numpy_batch_that_was_changed_in_place_is_not_retried(kit):
    def scaling(model, batch):
        batch["x"] /= 255
        return model(kit.tensor(batch["x"])).mean()

    with pytest.raises(hr.device.OutOfMemory, match="changed the batch in place"):
        step_for(kit, kit.mlp(), tight(kit, 2, scaling))({"x": np.ones((4, 500, 8), np.float32)})


def test_a_batch_that_cannot_be_split_trains_until_it_has_to_be(kit, caplog):
    step = step_for(kit, kit.mlp(), tight(kit, 4))
    step(kit.batch(4) | {"boxes": kit.lib.ones([9, 4])})
    assert "cannot split these batches" in caplog.text
    with pytest.raises(hr.device.OutOfMemory, match="field 'boxes' has 9 rows, but field 'x' has 4"):
        step(kit.batch(8) | {"boxes": kit.lib.ones([8, 4])})


def test_bad_arguments_are_named(kit):
    model, other = kit.mlp(), Kit("paddle" if kit.is_torch else "torch")
    for make, words in [
        (lambda: hr.device.Step(print, kit.loss_fn), "the model must be"),
        (lambda: hr.device.Step(model, kit.optimizer(model)), "loss_fn must be a function"),
        (lambda: hr.device.Step(model, kit.loss_fn, other.optimizer(other.mlp())), "needs a .* optimizer"),
        (lambda: step_for(kit, model, clip=-1), "clip must be"),
        (lambda: step_for(kit, model, scaler=2), "scaler must be"),
        (lambda: step_for(kit, model, precision="half"), "precision must be"),
        (lambda: step_for(kit, model, precision=kit.lib.int8), "precision must be"),
        (lambda: step_for(kit, model, accumulate=0), "accumulate must be at least 1"),
        (lambda: step_for(kit, model, lists="views"), "lists must be"),
        (lambda: step_for(kit, model, micro_batch=0), "micro_batch must be at least 1"),
        (lambda: step_for(kit, model, lambda m, b: m(b["x"]))(kit.batch(2)), r"loss is of shape \(2, 4\)"),
        (
            lambda: step_for(kit, model, lambda m, b: {"loss": m(b["x"]).sum(), "weight": b})(kit.batch(2)),
            "weight is a dict",
        ),
        (
            lambda: step_for(kit, model, lambda m, b: {"loss": m(b["x"]).sum(), "weight": -1})(kit.batch(2)),
            "not negative",
        ),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            make()
