"""Unmodified scripts of other libraries give under `headrace run` what they give without it."""

import json

import numpy as np
from PIL import Image
from support import run_command, wait_until, worker_processes

import headrace.torch

SCRIPT = """
import json, random, sys, zlib
import datasets, lightning, numpy as np, timm.data, torch, torchvision, transformers
from torch.utils.data import DataLoader
from torchvision import transforms as T

found, mode = {}, sys.argv[1]

def is_headrace():
    frame = sys._getframe()
    while frame and not frame.f_globals["__name__"].startswith("headrace.engine"):
        frame = frame.f_back
    return frame is not None

def witness(value):
    assert is_headrace() == (mode == "run")
    return value

def digests(loader):
    return [[zlib.crc32(x.numpy().tobytes()), y.tolist()] for _ in range(2) for x, y in loader]

lightning.seed_everything(0)
steps = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ToTensor()])
folder = torchvision.datasets.ImageFolder("photos", steps, witness)
found["torchvision"] = digests(DataLoader(folder, 4, shuffle=True, num_workers=2))

for lasting in (False, True):
    images = timm.data.ImageDataset("photos", target_transform=witness)
    found[f"timm {lasting}"] = digests(timm.data.create_loader(
        images, (3, 16, 16), 4, is_training=True, auto_augment="rand-m9", num_workers=1,
        device=torch.device("cpu"), use_multi_epochs_loader=lasting,
    ))

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line, self.seen = torch.nn.Linear(16, 1), []
    def training_step(self, batch):
        self.seen.append(batch[1].tolist())
        return self.line(batch[0]).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def fit(checkpoint=None):
    saving = lightning.pytorch.callbacks.ModelCheckpoint(mode, "{step}", every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, logger=False, callbacks=[saving])
    trainer.fit(model := Model(), DataLoader(folder, 2, shuffle=True), ckpt_path=checkpoint)
    return model.seen, model.line.weight.tolist()

found["lightning"] = fit()

def train(checkpoint=None):
    transformers.set_seed(0)
    ids = np.random.randint(0, 9, (12, 4)).tolist()
    rows = datasets.Dataset.from_dict({"input_ids": ids, "labels": ids}).with_transform(witness)
    config = transformers.GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1)
    options = transformers.TrainingArguments(
        f"{mode}-hf", per_device_train_batch_size=4, num_train_epochs=2, save_steps=2, report_to="none",
        use_cpu=True, dataloader_num_workers=1, learning_rate=0.1,
    )
    trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), options, train_dataset=rows)
    trainer.train(checkpoint)
    return trainer.evaluate(rows)["eval_loss"]

found["transformers"] = train(), train(f"{mode}-hf/checkpoint-2")
if mode == "run":
    assert fit("run/step=2.ckpt")[0][:4] == found["lightning"][0][2:6]
json.dump(found, open(f"{mode}.json", "w"))
"""
# The imports take most of the time, so both runs are forks of one process that has made them.
BOTH = """
import os, runpy, sys
import datasets, lightning, timm.data, torchvision
from transformers import GPT2LMHeadModel, Trainer

if not (child := os.fork()):
    sys.argv = ["train.py", "plain"]
    runpy.run_path("train.py", run_name="__main__")
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
from headrace.cli import app
app(["run", "train.py", "run"])
"""
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "WANDB_MODE": "disabled"}


def test_torchvision_timm_lightning_and_transformers(tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (12, 24, 32, 3), np.uint8)):
        (folder := tmp_path / "photos" / f"{number:02}").mkdir(parents=True)
        Image.fromarray(pixels).save(folder / "a.jpg")
    (tmp_path / "train.py").write_text(SCRIPT)
    settings = OFFLINE | {"HF_HOME": str(tmp_path / "hf"), "OMP_NUM_THREADS": "1"}
    result = run_command("-c", BOTH, cwd=tmp_path, env=settings)
    assert result.returncode == 0, result.stderr
    plain, under_run = (json.loads((tmp_path / f"{mode}.json").read_text()) for mode in ("plain", "run"))
    assert len(plain) == 5 and under_run == plain


def test_a_subclass_that_keeps_one_iterator_as_ultralytics_does():
    class Infinite(headrace.torch.DataLoader):
        def __iter__(self):
            self.iterator = self._get_iterator()
            return self.iterator

    others, loader = set(worker_processes()), Infinite(range(8), 4, num_workers=1)
    assert next(iter(loader)).tolist() == [0, 1, 2, 3] and loader.stats().samples == 4
    assert hasattr(loader.iterator, "_workers") and set(worker_processes()) - others
    loader.iterator._shutdown_workers()
    assert wait_until(lambda: not set(worker_processes()) - others)
