"""What two ranks do together. Each function runs on both, in this order, and asserts for itself."""

import copy
import gc
from functools import partial
from unittest import mock

import numpy as np
import pytest
from support import MiB, notes

import headrace as hr
from headrace.device.train import exchange

_SCENARIOS = {"paddle": {}, "torch": {}}


def of(framework):
    return _SCENARIOS[framework]


def scenario(function, frameworks=("paddle", "torch")):
    for framework in frameworks:
        _SCENARIOS[framework][function.__name__] = function
    return function


torch_scenario = partial(scenario, frameworks=["torch"])


def tight(kit, most, phase="forward", loss_fn=None):
    """Rank r runs out above `most[r]` samples. In backward, the later layers have their gradients by then."""

    def limited(model, batch):
        is_too_large, first = len(batch["x"]) > most[kit.rank], next(iter(model.parameters()))
        for hook in hooks:
            hook.remove()
        hooks[:] = (
            [first.register_hook(lambda _: kit.exhaust())] if is_too_large and phase == "backward" else []
        )
        loss = (loss_fn or kit.loss_fn)(model, batch)
        if is_too_large and phase == "forward":
            kit.exhaust()
        return loss

    hooks = []
    return limited


def weighted(kit):
    def loss_fn(model, batch):
        errors = kit.cross_entropy(model(batch["x"]), batch["y"], reduction="none").reshape([-1])
        return {"loss": (errors * batch["w"]).sum() / batch["w"].sum(), "weight": batch["w"].sum()}

    return loss_fn


def with_weights(kit, *weights):
    return kit.batch(len(weights), seed=sum(weights)) | {"w": kit.tensor(np.float32(weights))}


def goes_on(kit, step, model):
    before = kit.state(model)
    step(kit.part(kit.batch(4)))
    assert kit.difference(model, before) > 0


@scenario
def ranks_that_split_differently_exchange_once(kit):
    for phase in ("forward", "backward"):
        for most in ([6, 2], [1, 3]):
            step = kit.matches_one_process(limited=tight(kit, most, phase))
            assert step.micro_batch == most[kit.rank]


@scenario
def the_real_allocator_refuses_one_rank(kit):
    def capped(step, batch):
        with kit.room_for(45 * MiB, rank=1):
            return call(step, batch)

    call = hr.device.Step.__call__
    with mock.patch.object(hr.device.Step, "__call__", capped):
        step = kit.matches_one_process(make=partial(kit.mlp, width=256), batches=[kit.batch(16, 4096)])
    assert (step.retries > 0, step.micro_batch < 8) == (kit.rank == 1,) * 2


@scenario
def batches_of_unequal_size(kit):
    kit.matches_one_process(limited=tight(kit, [4, 4]), cut=11)


@scenario
def unequal_weights_and_a_rank_of_padding(kit):
    weights = [(0, 0, 9, 1, 2, 0, 0, 0), (1, 2, 3, 4, 0, 0, 0, 0), (0, 0, 0, 0, 0, 0, 0, 5)]
    batches = [with_weights(kit, *row) for row in weights]
    kit.matches_one_process(weighted(kit), batches=batches, micro_batch=2 + kit.rank)


@scenario
def no_weight_on_any_rank_makes_no_update(kit):
    step = kit.step(model := kit.mlp(), weighted(kit))
    step(kit.part(with_weights(kit, 1, 1)))  # so that there is momentum
    before = kit.state(model)
    kit.exchanges.clear()
    step(kit.part(with_weights(kit, 0, 0)))
    assert (kit.difference(model, before), kit.exchanges) == (0, [])


@scenario
def parameters_that_one_rank_or_none_uses(kit):
    class Branches(kit.Layer):
        def __init__(self):
            super().__init__()
            self.always, self.rare, self.frozen = kit.mlp(), kit.nn.Linear(8, 4), kit.nn.Linear(8, 4)
            self.frozen.weight.requires_grad = False

        def forward(self, x, chosen):
            out = self.always(x) + self.frozen(x)
            return out + self.rare(x) * chosen.reshape([-1, 1]) if float(chosen.sum()) else out

    def loss_fn(model, batch):
        return kit.cross_entropy(model(batch["x"], batch["w"]), batch["y"])

    # In the last step, a gradient of zero would let momentum move the rare branch.
    batches = [with_weights(kit, *row) for row in [(0, 0, 0, 1), (1, 0, 0, 0), (0, 0, 0, 0)]]
    for find in (False, True):
        wrap = partial(kit.wrap, find_unused_parameters=find)
        limited = tight(kit, [2, 1], "backward", loss_fn)
        kit.matches_one_process(loss_fn, limited, Branches, batches, wrap=wrap)


@scenario
def several_buckets_of_which_one_rank_has_no_gradients(kit):
    batches = [with_weights(kit, 1, 2, 3, 4), with_weights(kit, 0, 0, 1, 2)]
    with mock.patch.object(exchange, "_BUCKET_BYTES", 400):
        kit.matches_one_process(weighted(kit), batches=batches, buckets=2)


@scenario
def a_group_of_the_users_own(kit):
    group = kit.dist.new_group([0, 1])
    wrap = partial(kit.wrap, **{"process_group" if kit.is_torch else "group": group})
    kit.matches_one_process(limited=tight(kit, [6, 2]), wrap=wrap)


@scenario
def clipping_sees_the_global_gradient(kit):
    kit.matches_one_process(limited=tight(kit, [6, 2]), cut=9, clip=0.01)


@scenario
def accumulated_batches_are_exchanged_once_and_survive_a_skipped_one(kit):
    def loss_fn(model, batch):
        if kit.rank and is_failing:
            kit.exhaust()
        return weighted(kit)(model, batch) | {"y": batch["y"]}

    ours, alone, most = kit.mlp(), kit.mlp(), [1, 2]
    step, optimizer = (
        kit.step(ours, tight(kit, most, "backward", loss_fn), accumulate=3),
        kit.optimizer(alone),
    )
    rows = [(1, 2, 0, 0), (0, 0, 0, 7), (3, 1, 4, 1), (2, 2, 0, 0), (0, 1, 0, 0)]
    for batches in ([with_weights(kit, *row) for row in group] for group in (rows[:3], rows[3:])):
        kit.exchanges.clear()
        for batch in batches:
            is_failing = True
            with pytest.raises(hr.device.OutOfMemory):
                step(kit.part(batch))
            is_failing = False
            wanted = float(loss_fn(alone, batch)["loss"].detach())
            assert float(step(kit.part(batch))) == pytest.approx(wanted, rel=1e-5)
            assert step.outputs["y"].tolist() == kit.part(batch)["y"].tolist()
        assert step.updated == (len(batches) == 3)
        step.flush()
        whole = {key: kit.lib.cat([batch[key] for batch in batches]) for key in batches[0]}
        loss_fn(alone, whole)["loss"].backward()
        norm = float(kit.nn.utils.clip_grad_norm_(alone.parameters(), 1e9))
        optimizer.step()
        optimizer.zero_grad()
        assert (len(kit.exchanges), float(step.grad_norm)) == (1, pytest.approx(norm, rel=1e-5))
        assert kit.difference(ours, alone) < 1e-6


@scenario
def plain_steps_may_come_before_and_after(kit):
    """Torch rebuilds its buckets, which is a collective, in the forward pass after its first plain step."""

    def late(model, batch):
        if len(batch["x"]) > 4 - 2 * kit.rank:
            kit.exhaust()  # before the wrapper is even called
        return kit.loss_fn(model, batch)

    ours, alone, batch = kit.mlp(), kit.mlp(), kit.batch(8)
    wrapped, optimizer, lone_optimizer = kit.wrap(ours), kit.optimizer(ours), kit.optimizer(alone)
    kit.plain_step(wrapped, kit.loss_fn, kit.part(batch), optimizer)
    with pytest.raises((KeyError, RuntimeError)):
        hr.device.Step(wrapped, late, optimizer)({"y": batch["y"]} if kit.rank else kit.part(batch))
    hr.device.Step(wrapped, late, optimizer)(kit.part(batch))
    kit.plain_step(wrapped, kit.loss_fn, kit.part(batch), optimizer)
    for _ in range(3):
        kit.plain_step(alone, kit.loss_fn, batch, lone_optimizer)
    assert kit.difference(ours, alone) < 1e-6


@scenario
def one_rank_may_evaluate_alone(kit):
    model, batch = kit.mlp(kit.BatchNorm(16)), kit.batch(7)
    step = kit.step(model, tight(kit, [2, 2]))
    if kit.rank:
        loss = step.evaluate(batch)
        model.eval()
        assert float(loss) == pytest.approx(float(kit.loss_fn(model, batch).detach()), rel=1e-5)
        model.train()
    goes_on(kit, step, model)


@scenario
def a_sample_that_does_not_fit_stops_every_rank(kit):
    model, most = kit.mlp(), [6, 0]
    step, before = kit.step(model, tight(kit, most, "backward")), kit.state(model)
    kit.exchanges.clear()
    with pytest.raises(hr.device.OutOfMemory, match=r"Rank 1 cannot go on\. A single sample") as caught:
        step(kit.part(kit.batch(4)))
    assert "as they were before" in str(caught.value)
    assert hr.device.explain(caught.value).asked == 4 << 55
    assert (caught.value.half_applied, kit.difference(model, before), kit.exchanges) == (False, 0, [])
    most[1] = 6
    goes_on(kit, step, model)
    kit.assert_ranks_are_equal(model)


@scenario
def the_users_error_stops_every_rank(kit):
    for most in ([6, 6], [6, 0]):  # a rank that is out of memory too must not skip the batch alone
        model, batch = kit.mlp(kit.BatchNorm(16)), kit.part(kit.batch(4))
        if not most[1]:
            model[1].eval()
        step, before = kit.step(model, tight(kit, most)), kit.state(model)
        with pytest.raises(RuntimeError if kit.rank else KeyError) as caught:
            step(batch if kit.rank else {"x": batch["x"]})
        if kit.rank:
            assert "Rank 0 cannot go on. It raised KeyError: 'y'." in str(caught.value)
        else:
            assert "This is rank 0" in notes(caught.value)
        assert kit.difference(model, before) == 0
        most[1] = 6
        goes_on(kit, step, model)


@scenario
def no_room_for_the_buckets_stops_every_rank(kit):
    """There is room for 20 MiB of gradients, but not for a second copy."""
    model = kit.mlp(width=1024, depth=6)
    step, before = kit.step(model, kind="sgd"), kit.state(model)
    words = "Rank 0 cannot go on. Memory ran out while making room to exchange"
    with kit.room_for(32 * MiB, rank=0), pytest.raises(hr.device.OutOfMemory, match=words):
        step(kit.part(kit.batch(4)))
    assert kit.difference(model, before) == 0
    goes_on(kit, step, model)


@scenario
def running_out_while_clipping_changes_no_rank(kit):
    model, failures = kit.mlp(kit.BatchNorm(16)), [kit.exhaust] * kit.rank
    clip = (lambda: failures and failures.pop()()) if kit.rank else None
    step, before = kit.step(model, clip=clip), kit.state(model)
    with pytest.raises(hr.device.OutOfMemory, match=r"Rank 1 .* as they were before"):
        step(kit.part(kit.batch(4)))
    assert kit.difference(model, before) == 0
    goes_on(kit, step, model)


@scenario
def an_update_that_fails_on_one_rank_is_half_applied_on_all(kit):
    for fail, kinds in [
        (kit.exhaust, [hr.device.OutOfMemory] * 2),
        (lambda: 1 / 0, [RuntimeError, ZeroDivisionError]),
    ]:
        optimizer = kit.optimizer(model := kit.mlp())
        step = hr.device.Step(kit.wrap(model), kit.loss_fn, optimizer)
        if kit.rank:
            optimizer.step = fail
        with pytest.raises(kinds[kit.rank]) as caught:
            step(kit.part(kit.batch(4)))
        words = f"{caught.value} {notes(caught.value)}"
        assert "ank 1" in words and "may have been updated" in words and "as they were" not in words
        assert getattr(caught.value, "half_applied", True)
        with pytest.raises(RuntimeError, match="Load a checkpoint"):
            step(kit.part(kit.batch(4)))


@scenario
def a_first_update_that_runs_out_on_every_rank_changes_nothing(kit):
    """There is room for 32 MiB of gradients twice over, but not for Adam's state as well."""
    model = kit.mlp(width=1024, depth=9)
    step, before = kit.step(model, kind="adam"), kit.state(model)
    words = r"The update ran out .* as they were before"
    with kit.room_for(80 * MiB, kit.rank), pytest.raises(hr.device.OutOfMemory, match=words):
        step(kit.part(kit.batch(4)))
    assert kit.difference(model, before) == 0
    goes_on(kit, step, model)


@scenario
def what_cannot_work_is_refused(kit):
    model, batch = kit.mlp(), kit.part(kit.batch(4))
    wrapped = kit.wrap(model)
    with pytest.raises(ValueError, match="does not share among the ranks"):
        hr.device.Step(wrapped, kit.loss_fn, kit.optimizer(kit.mlp()))
    with pytest.raises(ValueError, match="wrappers"):
        hr.device.Step(kit.nn.Sequential(wrapped, kit.wrap(kit.mlp())), kit.loss_fn)
    with pytest.raises(ValueError, match="cannot count them"):
        kit.step(kit.mlp())(batch | {"boxes": kit.lib.ones([9, 4])})
    with pytest.raises(ValueError, match="only dense gradients"):
        kit.step(kit.nn.Embedding(4, 4, sparse=True), lambda model, batch: model(batch["y"]).mean())(batch)

    step = hr.device.Step(wrapped, kit.loss_fn, kit.optimizer(model))
    model[0].bias.requires_grad = bool(kit.rank)
    with pytest.raises(ValueError, match="Ranks 0 and 1 differ in which parameters they train"):
        step(batch)
    (model.add_module if kit.is_torch else model.add_sublayer)("norm", kit.nn.SyncBatchNorm(4))
    with pytest.raises(ValueError, match="SyncBatchNorm"):
        step(batch)


@partial(scenario, frameworks=["paddle"])
def paddles_other_parallelisms_are_refused(kit):
    from paddle.distributed.fleet.meta_parallel import TensorParallel

    model = kit.mlp()
    model.add_sublayer("split", layer := TensorParallel.__new__(TensorParallel))
    kit.Layer.__init__(layer)  # the real one needs a hybrid topology
    with pytest.raises(ValueError, match="cannot run a TensorParallel"):
        hr.device.Step(model, kit.loss_fn)


@partial(scenario, frameworks=["paddle"])
def paddles_gradients_are_held_at_most_twice(kit):
    """Its reducer keeps the memory of each gradient until the next backward pass."""
    allocated = partial(kit.lib.base.core.host_memory_stat_current_value, "Allocated", 0)
    model, held = kit.mlp(width=1024, depth=3), []
    step = kit.step(model, kind="sgd", clip=lambda: held.append(allocated() - before))
    gc.collect()
    before = allocated()
    for _ in range(3):
        step(kit.part(kit.batch(4)))
    assert max(held) < 17 * MiB


@torch_scenario
def torchs_other_modes_are_refused(kit):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer

    with pytest.raises(ValueError, match="static_graph"):
        kit.step(kit.mlp(), wrap=partial(kit.wrap, static_graph=True))
    with pytest.raises(ValueError, match="cannot run a FSDPSequential"):
        kit.step(kit.mlp(), wrap=fully_shard)
    wrapped, batch = kit.wrap(kit.mlp()), kit.batch(2)
    sharded = ZeroRedundancyOptimizer(wrapped.parameters(), kit.lib.optim.SGD, lr=0.1)
    with pytest.raises(ValueError, match="ZeroRedundancyOptimizer"):
        hr.device.Step(wrapped, kit.loss_fn, sharded)
    step = hr.device.Step(wrapped, kit.loss_fn, kit.optimizer(wrapped))
    with pytest.raises(ValueError, match="join"), wrapped.join():
        step(batch)
    wrapped.register_comm_hook(None, allreduce_hook)
    with pytest.raises(ValueError, match="communication hook"):
        step(batch)


@torch_scenario
def the_wrapper_sends_nothing_of_its_own(kit):
    """The group counts every collective, also those that the reducer starts from C++."""
    count = kit.dist.group.WORLD._get_sequence_number_for_group
    step = kit.step(kit.mlp(kit.BatchNorm(16)), tight(kit, [8, 2], "backward"))
    for _ in range(3):
        before = count()
        step(kit.part(kit.batch(16)))
        assert count() - before == 5  # two agreements, the gradients, and buffers of two types


@torch_scenario
def every_rank_gets_the_first_ranks_buffers(kit):
    model, batch = kit.mlp(kit.BatchNorm(16)), kit.batch(16)
    model.register_buffer("constant", kit.lib.ones(1).expand(3))
    first = copy.deepcopy(model)
    first(batch["x"][:8])
    kit.step(model, tight(kit, [8, 2]), wrap=partial(kit.wrap, init_sync=False))(kit.part(batch))
    assert kit.lib.equal(model[1].running_mean, first[1].running_mean)
    kit.assert_ranks_are_equal(model)


@torch_scenario
def bucket_views_and_a_compiled_wrapper(kit):
    for wrap in (
        partial(kit.wrap, gradient_as_bucket_view=True),
        lambda model: kit.lib.compile(kit.wrap(model), backend="aot_eager"),
    ):
        kit.matches_one_process(limited=tight(kit, [6, 3], "backward"), wrap=wrap)


@torch_scenario
def channels_last_gradients_keep_their_layout(kit):
    def make():
        kit.seed()
        layers = kit.nn.Unflatten(1, (2, 2, 2)), kit.nn.Conv2d(2, 4, 2), kit.nn.Flatten()
        return kit.nn.Sequential(*layers).to(memory_format=kit.lib.channels_last)

    kit.matches_one_process(make=make)
    model, strides = make(), []
    kit.step(model, clip=lambda: strides.append(model[1].weight.grad.stride()))(kit.batch(2))
    assert strides == [model[1].weight.stride()]


@torch_scenario
def a_group_of_one_rank_does_not_wait_for_the_other(kit):
    group = [kit.dist.new_group([rank]) for rank in range(2)][kit.rank]
    step = kit.step(kit.mlp(kit.BatchNorm(16)), wrap=partial(kit.wrap, process_group=group))
    for _ in range(1 + kit.rank):
        step(kit.batch(4))


@torch_scenario
def loss_scaling_stays_equal_on_all_ranks(kit):
    scaler = kit.lib.amp.GradScaler("cpu", init_scale=1024.0)
    batches = [with_weights(kit, 1, 2, 0, 0), with_weights(kit, 1, 2, 3, 4)]  # rank 1 starts with no backward
    kit.matches_one_process(weighted(kit), batches=batches, scaler=scaler, clip=0.01)
    model, batch = kit.mlp(), kit.batch(4)
    before, batch["x"][3, 0] = kit.state(model), float("inf")
    kit.step(model, scaler=scaler)(kit.part(batch))
    assert (kit.difference(model, before), scaler.get_scale()) == (0, 512)


@partial(scenario, frameworks=["paddle"])
def paddles_loss_scaling(kit):
    # Its scaler turns itself off on a CPU, where the kernels work all the same.
    with mock.patch.object(kit.lib.base.core.Place, "is_gpu_place", lambda _: True):
        scaler = kit.lib.amp.GradScaler()
    batches = [with_weights(kit, 1, 2, 0, 0), with_weights(kit, 1, 2, 3, 4)]
    with mock.patch.object(kit.lib.amp.grad_scaler.amp_global_state(), "amp_dtype", "float16"):
        kit.matches_one_process(weighted(kit), batches=batches, scaler=scaler, clip=0.01)
        assert float(scaler.scale(kit.lib.ones([])).sum()) > 1000
