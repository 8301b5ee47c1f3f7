"""A checkpoint at every step of three epochs resumes to the unbroken run's batches."""

import importlib.util
import json

import pytest
from support import run_script

import headrace as hr

SAMPLES = hr.Pipeline(range(7)).shuffle().map(lambda x: x + hr.rng().random())
STREAM = hr.Stream(lambda: range(7)).shuffle(3).map(lambda x: x + hr.rng().random())
LOADERS = {
    "pipeline": (SAMPLES.batch(2), {}),
    "stream": (STREAM.batch(2), {}),
    "filtered": (SAMPLES.filter(lambda x: x > 2).batch(2), {}),
    "steps": (STREAM.batch(2), {"steps": 3}),
}


@pytest.mark.parametrize("epoch_from", ["the loader", "the loop", "the loop, which names it"])
@pytest.mark.parametrize("name", LOADERS)
def test_in_a_plain_loop(name, epoch_from):
    def train(checkpoint=None):
        plan, options = LOADERS[name]
        loader, seen, checkpoints, first = hr.Loader(plan, executor="threads", **options), [], [], 0
        if checkpoint:
            first, state = json.loads(checkpoint)
            loader.load_state_dict(state)
            iter(loader)  # as trainers do, to see that they can
        for epoch in range(loader.epoch if epoch_from == "the loader" else first, 3):
            if "names" in epoch_from:
                loader.set_epoch(epoch)
            states = [(seen.append(batch.tolist()), loader.state_dict())[1] for batch in loader]
            for step, state in enumerate(states, 1):
                moves_on = epoch_from == "the loop" and step == len(states)
                checkpoints.append(json.dumps([epoch + moves_on, state]))
        return seen, checkpoints

    whole, checkpoints = train()
    assert len(whole) >= 9
    for step, checkpoint in enumerate(checkpoints, 1):
        assert train(checkpoint)[0] == whole[step:], step


def test_in_lightning(tmp_path):
    if not importlib.util.find_spec("lightning"):
        pytest.skip("no Lightning")
    script = """
    import logging, warnings, lightning, torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    warnings.simplefilter("ignore"), logging.disable(logging.CRITICAL)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line, self.seen = torch.nn.Linear(1, 1), []
        def training_step(self, batch, _):
            self.seen.append(batch.tolist())
            return self.line(batch.float()[:, None]).sum()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0)

    def fit(plan, steps, callbacks=(), checkpoint=None):
        trainer = lightning.Trainer(
            max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False,
            enable_model_summary=False, callbacks=list(callbacks), enable_checkpointing=bool(callbacks),
        )
        loader = hr.Loader(plan.batch(2), to="torch", steps=steps)
        trainer.fit(model := Model(), loader, ckpt_path=checkpoint)
        return model.seen

    wrong = []
    for steps, plan in ((None, hr.Pipeline(range(6)).shuffle()), (3, hr.Stream(lambda: range(6)).shuffle(4))):
        by_step = ModelCheckpoint(f"{steps}-steps", "{step}", save_top_k=-1, every_n_train_steps=1)
        whole = fit(plan, steps, [by_step, ModelCheckpoint(f"{steps}-epochs", "{step}", save_top_k=-1)])
        assert len(whole) == 9 and whole[:3] != whole[3:6]
        for kind, step in [*(("steps", n) for n in range(1, 10)), ("epochs", 3), ("epochs", 6)]:
            if (rest := fit(plan, steps, checkpoint=f"{steps}-{kind}/step={step}.ckpt")) != whole[step:]:
                wrong.append([steps, kind, step, rest, whole[step:]])
    answer(wrong=wrong)
    """
    assert run_script(tmp_path, script)["wrong"] == []
