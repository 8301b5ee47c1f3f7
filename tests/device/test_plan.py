"""Plans of eager models, against what the allocators count."""

import importlib.util

import numpy as np
import pytest
import torch
from device.kits import Kit
from support import ROOT, MiB
from torch.utils.checkpoint import checkpoint

import headrace as hr

_spec = importlib.util.spec_from_file_location("device_allocator", ROOT / "benchmarks/device_allocator.py")
allocator = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(allocator)

TOLERANCE = {"paddle": 0.10, "torch": 0.05}
pytestmark = pytest.mark.usefixtures("quick_collections")


def job(kit, size=4, loss_fn=None, depth=8, kind="adam"):
    model = kit.mlp(kit.nn.LayerNorm(64), kit.nn.Dropout(0.1), width=64, depth=depth)
    return model, loss_fn or kit.loss_fn, kit.batch(size, 64), kit.optimizer(model, kind, 1e-3)


def plan_of(job, **options):
    return hr.device.plan(*job[:3], optimizer=job[3], **options)


def assert_near(kit, predicted, build, step=allocator.plain_step):
    assert predicted == pytest.approx(allocator.peak(kit.name, build, step), rel=TOLERANCE[kit.name])


def test_the_peak_at_other_sizes_is_the_allocators(kit):
    plan = plan_of(job(kit))
    assert plan.method == "traced"
    for size in (16, 100):
        assert_near(kit, plan.peak(size), lambda size=size: job(kit, size))


def test_a_shallow_model_whose_backward_pass_works_in_place(kit):
    def build():
        model = kit.mlp(width=256)
        return model, kit.loss_fn, kit.batch(16, 64), kit.optimizer(model)

    with kit.lib.no_grad():  # which a plan of training must not inherit
        predicted = plan_of(build()).peak()
    assert_near(kit, predicted, build)


def test_an_update_that_needs_most_sets_the_peak(kit):
    def build():
        model = kit.mlp(width=512, depth=4)
        optimizer = kit.optimizer(model, "adam")
        if not kit.is_torch:
            clip = kit.nn.ClipGradByGlobalNorm(1e-6)
            optimizer = kit.lib.optimizer.Adam(
                parameters=model.parameters(), weight_decay=0.1, grad_clip=clip
            )
        return model, kit.loss_fn, kit.batch(2), optimizer

    report = plan_of(build()).report()
    weights = 4 * sum(int(np.prod(parameter.shape)) for parameter in build()[0].parameters())
    assert report.peak_phase == "update"
    assert [report.parts["parameters"], report.parts["gradients"]] == [weights, weights]
    assert report.parts["optimizer"] == pytest.approx(2 * weights, rel=1e-3)
    assert sum(report.parts.values()) == report.peak
    assert set(list(report.layers)[:3]) == {"2.0", "3.0", "4.0"}
    assert_near(kit, report.peak, build)


def test_evaluation_alone_and_during_training(kit):
    def evaluate(model, loss_fn, batch, _):
        model.eval()
        with kit.lib.no_grad():
            loss_fn(model, batch)

    alone = hr.device.plan(*job(kit)[:3], training=False)
    assert_near(kit, alone.peak(200), lambda: job(kit, 200), evaluate)
    training, both = plan_of(job(kit)), plan_of(job(kit), evaluation=kit.batch(200, 64))
    kept = training.parts()["optimizer"] + (0 if kit.is_torch else training.parts()["gradients"])
    assert both.peak() == alone.peak(200) + kept > training.peak()
    assert both.peak(400) == training.peak(400)


def test_nothing_is_allocated_and_the_largest_batch_is_exact(kit):
    plan = plan_of(job(kit, depth=2))
    assert plan.peak(10**9) > 2**45
    largest = plan.max_batch("16GiB")
    assert plan.peak(largest) <= 0.9 * 2**34 < plan.peak(largest + 1)
    assert plan.max_batch(plan.peak(77), margin=0) == 77
    assert plan.max_batch("1KiB") == 0


def test_lists_and_arrays_in_the_batch_are_not_made_at_a_huge_size(kit):
    def loss_fn(model, batch):
        assert len(batch["paths"]) == len(batch["ids"]) <= 1024
        return kit.loss_fn(model, batch)

    plain = hr.device.plan(kit.mlp(), kit.loss_fn, kit.batch(2))
    plan = hr.device.plan(kit.mlp(), loss_fn, kit.batch(2) | {"paths": ["a", "b"], "ids": np.arange(2)})
    assert plan.max_batch("64MiB") == pytest.approx(plain.max_batch("64MiB"), rel=1e-3)


def test_a_list_of_tensors_is_traced_only_at_small_sizes(kit):
    def loss_fn(model, batch):
        assert len(batch["x"]) <= 32
        return sum(model(x).mean() for x in batch["x"])

    plan = hr.device.plan(kit.nn.Linear(8, 4), loss_fn, {"x": [kit.lib.ones([n, 8]) for n in (300, 500)]})
    assert plan.peak(10_000) == pytest.approx(10_000 * 400 * 8 * 4, rel=0.05)


def test_memory_that_grows_with_the_square_of_the_batch(kit):
    def contrastive(model, batch):
        out = model(batch["x"])
        return kit.lib.tanh(out @ out.T).mean()

    plan = hr.device.plan(kit.mlp(), contrastive, kit.batch(4))
    largest = plan.max_batch("1GiB", margin=0)
    assert plan.peak(largest) <= 2**30 < plan.peak(largest + 1)
    assert plan.peak(2 * largest) == pytest.approx(4 * plan.peak(largest), rel=0.01)


@pytest.mark.parametrize("how", ["branch", "mask"])
def test_what_cannot_be_traced_is_measured_and_said_so(kit, how):
    def loss_fn(model, batch):
        if how == "mask":
            return kit.lib.masked_select(model(batch["x"])[..., 0], batch["y"] > 1).mean()
        return kit.loss_fn(model, batch) * (2 if batch["x"].sum() > 0 else 1)

    plan = plan_of(job(kit, loss_fn=loss_fn))
    assert plan.method == "measured"
    assert "could not be traced" in str(plan.report("4MiB", 100))
    assert_near(kit, plan.peak(100), lambda: job(kit, 100, loss_fn))


@pytest.mark.parametrize("method", ["traced", "measured"])
def test_planning_leaves_the_training_as_it_would_have_been(kit, method):
    class Caching(kit.Layer):
        def __init__(self):
            super().__init__()
            self.grid = None

        def forward(self, x):
            self.grid = kit.lib.ones([16]) if self.grid is None else self.grid
            return x + self.grid * (float(x.detach().sum()) > 0 if method == "measured" else 1)

    def train(with_plan):
        model, batch = kit.mlp(kit.BatchNorm(16), kit.nn.Dropout(0.5), Caching()), kit.batch(4)
        optimizer = kit.optimizer(model, "adam")
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1) if kit.is_torch else None
        for _ in range(2):
            if with_plan:
                plan = hr.device.plan(model, kit.loss_fn, batch, optimizer=optimizer, evaluation=True)
                assert (plan.method, plan.peak(1) < plan.peak()) == (method, True)
            kit.plain_step(model, kit.loss_fn, batch, optimizer)
            scheduler and scheduler.step()
            kit.loss_fn(model, batch).backward()  # gradients that wait for the next update
        return model

    assert kit.difference(train(True), train(False)) == 0


def test_a_recurrent_layer_is_measured_since_a_trace_would_miss_most_of_it(kit):
    def build(size):
        model = kit.nn.LSTM(8, 64, **({"batch_first": True} if kit.is_torch else {}))
        return (
            model,
            lambda model, batch: model(batch["x"])[0].mean(),
            kit.batch(size, 64),
            kit.optimizer(model),
        )

    plan = plan_of(build(4))
    assert plan.method == "measured"
    # The kernels' workspace is a large part of so small a model, and torch's is measured too.
    tolerance = TOLERANCE["torch"] if kit.is_torch else 0.4
    assert plan.peak(32) == pytest.approx(allocator.peak(kit.name, lambda: build(32)), rel=tolerance)


def test_a_recurrent_layer_can_be_planned_under_the_users_profiler():
    model = torch.nn.LSTM(8, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        plan = hr.device.plan(model, lambda model, x: model(x)[0].mean(), torch.ones(4, 3, 8))
    assert plan.method == "measured" and any("lstm" in event.name for event in profiler.events())


def test_a_paddle_layer_under_to_static_is_planned_as_written():
    kit = Kit("paddle")
    plans = [
        hr.device.plan(m, kit.loss_fn, kit.batch(4)) for m in (kit.mlp(), kit.lib.jit.to_static(kit.mlp()))
    ]
    assert repr(plans[0]) == repr(plans[1])


def test_a_mistake_in_the_model_is_raised_as_it_is(kit):
    with pytest.raises(KeyError, match="image"):
        hr.device.plan(kit.mlp(), lambda model, batch: model(batch["image"]), kit.batch(2))


def remedy(report, words):
    return next(remedy for remedy in report.remedies if words in remedy.change)


def test_the_remedies_peaks_are_the_allocators(monkeypatch):
    kit = Kit("torch")
    report = plan_of(job(kit, depth=12)).report(12 * MiB, 128)
    assert not report.fits

    def recomputing(model, batch):
        hidden = model[:4](batch["x"])
        for block in model[4:-1]:
            hidden = checkpoint(block, hidden, use_reentrant=False)
        return kit.loss_fn(model[-1], batch | {"x": hidden})

    def halved(model, batch):
        with torch.autocast("cpu", torch.bfloat16):
            return kit.loss_fn(model, batch)

    def in_pieces(model, loss_fn, batch, optimizer):
        hr.device.Step(model, loss_fn, optimizer, micro_batch=int(pieces.change.split()[-1]))(batch)

    pieces = remedy(report, "micro-batches")
    assert pieces.fits
    assert_near(kit, pieces.peak, lambda: job(kit, 128, depth=12), in_pieces)
    with monkeypatch.context() as patch:  # on some processors, oneDNN takes 1 MiB of workspace for bfloat16
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        assert_near(kit, remedy(report, "mixed").peak, lambda: job(kit, 128, halved, 12))
    assert remedy(report, "evaluation").peak < report.peak / 2
    assert_near(kit, plan_of(job(kit, 128, recomputing, 12)).peak(), lambda: job(kit, 128, recomputing, 12))


def test_a_remedy_fits_only_if_the_evaluation_does_too(kit):
    report = plan_of(job(kit, 2, depth=1), evaluation=kit.batch(256, 64)).report("4MiB")
    assert report.phases["backward"] < MiB < 4 * MiB < report.peak
    assert [remedy.change.split()[0] for remedy in report.remedies if remedy.fits] == ["micro-batches"]


def test_a_model_with_no_loss_in_evaluation_mode_still_gets_its_report(kit):
    def loss_fn(model, batch):
        return kit.loss_fn(model, batch) if model.training else [{"boxes": None}]

    found = remedy(plan_of(job(kit, loss_fn=loss_fn, depth=1)).report("1MiB"), "evaluation")
    assert (found.peak, found.how[:6]) == (None, "fails:")


def test_paddle_does_not_claim_to_measure_mixed_precision_on_a_cpu():
    kit = Kit("paddle")
    if kit.lib.get_device() != "cpu":
        pytest.skip("it can on this device")
    arguments = kit.mlp(), lambda model, batch: model(kit.tensor(batch)).mean(), np.ones((2, 8), np.float32)
    assert remedy(hr.device.plan(*arguments).report("1MiB"), "mixed").peak is None
    assert "figures are for full precision" in str(hr.device.plan(*arguments, precision="float16"))


def test_recomputation_is_estimated_as_torch_does_it():
    kit = Kit("torch")

    def build(loss_fn=kit.loss_fn):
        blocks = [
            torch.nn.Sequential(*(torch.nn.GELU() for _ in range(4)), torch.nn.Linear(64, 64))
            for _ in range(6)
        ]
        model = torch.nn.Sequential(torch.nn.Linear(8, 64), *blocks, torch.nn.Linear(64, 4))
        return model, loss_fn, kit.batch(64, 64), kit.optimizer(model)

    def recomputing(model, batch):
        hidden = model[0](batch["x"])
        for block in model[1:-1]:
            hidden = checkpoint(block, hidden, use_reentrant=False)
        return kit.loss_fn(model[-1], batch | {"x": hidden})

    found = remedy(plan_of(build()).report("16MiB"), "recomputation")
    assert found.how == "checkpoint 1, 2, 3 and 3 more"
    assert_near(kit, found.peak, lambda: build(recomputing))


def test_paddles_mixed_precision_follows_its_own_casts():
    """Paddle can build this small graph in bfloat16 even for the CPU."""
    kit = Kit("paddle")
    model = kit.nn.Sequential(
        *(x for n in (8, 64, 64) for x in (kit.nn.Linear(n, 64, bias_attr=False), kit.nn.ReLU()))
    )

    def loss_fn(model, batch):
        return model(batch["x"]).mean()

    def casting(model, batch):
        with kit.lib.amp.auto_cast(dtype="bfloat16"):
            return loss_fn(model, batch)

    batch = kit.batch(64, 64)
    full, own = hr.device.plan(model, loss_fn, batch), hr.device.plan(model, casting, batch)
    ours = hr.device.plan(model, loss_fn, batch, precision="bfloat16")
    assert own.method == "traced"
    assert ours.peak() == pytest.approx(own.peak(), rel=0.1)
    assert ours.peak() < 0.8 * full.peak()


def test_a_torch_model_needs_no_real_weights():
    kit = Kit("torch")
    with torch.device("meta"):
        model = kit.mlp(kit.BatchNorm(1 << 17), width=1 << 17, depth=2)
    assert hr.device.plan(model, kit.loss_fn, kit.batch(2)).parts()["parameters"] > 2**36


def test_bad_arguments_are_named(kit):
    model, loss_fn, batch, _ = job(kit, depth=1)
    plan = hr.device.plan(model, loss_fn, batch)
    assert "No optimizer was given" in str(plan)
    for call, words in [
        (lambda: hr.device.plan(model, loss_fn), "needs an example batch"),
        (lambda: hr.device.plan(model, loss_fn, batch | {"z": batch["x"][:1]}), "field 'z' has 1 rows"),
        (
            lambda: hr.device.plan(model, loss_fn, batch, training=False, evaluation=True),
            "adds to a training",
        ),
        (lambda: plan.peak(0), "batch_size must be at least 1"),
        (lambda: plan.max_batch("lots"), "memory must be"),
        (lambda: plan.max_batch("1GiB", margin=10), "margin is the share"),
        (lambda: plan.plot("plot.txt"), "must end in .png"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call()
