"""The drop-ins under real trainers, with `stats()` as the witness."""

import json
import os
import socket

import numpy as np
import paddle
import pytest
from support import MiB, finish, linux_only, run_script, start_script

import headrace.paddle


@pytest.mark.parametrize("num_workers", [0, 2])
def test_paddle_model_fit(num_workers):
    class Line(paddle.io.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, i):
            return np.float32([i / 64]), np.float32([3 * i / 64])

    train, test = (
        headrace.paddle.DataLoader(Line(), batch_size=8, shuffle=True, num_workers=num_workers, memory="7MiB")
        for _ in range(2)
    )
    network = paddle.nn.Linear(1, 1, bias_attr=False)
    model = paddle.Model(network)
    model.prepare(paddle.optimizer.SGD(0.5, parameters=network.parameters()), paddle.nn.MSELoss())
    model.fit(train, test, epochs=4, verbose=0)
    assert network.weight.item() == pytest.approx(3, abs=0.01)
    assert [(loader.stats().samples, loader.stats().memory_limit) for loader in (train, test)] == [
        (256, 7 * MiB)
    ] * 2


LINE = """
    import torch
    from headrace.torch import DataLoader, prepare
    x = torch.arange(64.0)[:, None] / 64
    pairs = torch.utils.data.TensorDataset(x, 3 * x)
    loader = DataLoader(pairs, 8, shuffle=True, num_workers=1, memory="7MiB")
"""


def test_lightning_fits_resumes_and_predicts(tmp_path):
    script = """
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.line, self.seen = torch.nn.Linear(1, 1, bias=False), []

        def training_step(self, batch):
            return (self.line(batch[0]) - batch[1]).square().mean()

        def predict_step(self, batch):
            stats = self.trainer.predict_dataloaders.stats()
            return stats.samples, stats.memory_limit

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5)

    def trainer(epochs):
        return lightning.Trainer(accelerator="cpu", max_epochs=epochs, logger=False)

    model, first, second = Model(), trainer(2), trainer(4)
    first.fit(model, loader)
    second.fit(model, loader, ckpt_path=first.checkpoint_callback.best_model_path)
    stats = loader.stats()
    predict = second.predict(model, loader)[-1]
    print()
    answer(weight=model.line.weight.item(), fit=[stats.samples, stats.memory_limit], predict=predict)
    """
    figures = run_script(tmp_path, LINE + script)
    assert figures == {"weight": pytest.approx(3, abs=0.01), "fit": [256, 7 * MiB], "predict": [64, 7 * MiB]}


ACCELERATE = """
    import accelerate
    accelerator = accelerate.Accelerator(cpu=True)
    line = torch.nn.Linear(1, 1, bias=False)
    model, optimizer, prepared = prepare(accelerator, line, torch.optim.SGD(line.parameters(), 0.8), loader)
    for epoch in range(4):
        seen = []
        for inputs, targets in prepared:
            seen += (64 * inputs).flatten().tolist()
            optimizer.zero_grad()
            accelerator.backward((model(inputs) - targets).square().mean())
            optimizer.step()
    counts = [[stats.samples, stats.memory_limit] for stats in (loader.stats(), prepared.stats())]
    answer(weight=line.weight.item(), seen=seen, counts=counts)
    accelerator.wait_for_everyone()
    os._exit(0)  # gloo can abort at exit
"""


def test_a_state_under_accelerate_resumes_at_the_next_batch(tmp_path):
    script = """
    import accelerate, torch
    from headrace.torch import DataLoader, prepare

    def made():
        loader = DataLoader(range(40), batch_size=4, shuffle=True)
        return loader, prepare(accelerate.Accelerator(cpu=True), loader)

    loader, prepared = made()
    start, batches = loader.state_dict(), iter(prepared)
    next(batches), next(batches), next(batches)
    states, rest = [loader.state_dict(), prepared.state_dict()], [batch.tolist() for batch in batches]
    resumed = []
    for number, state in enumerate(states):
        pair = made()
        pair[number].load_state_dict(state)
        resumed.append([batch.tolist() for batch in pair[1]])
    answer(start=start["position"], rest=rest, resumed=resumed)
    """
    figures = run_script(tmp_path, script)
    assert figures["start"] == 0 and len(figures["rest"]) == 7 and figures["resumed"] == [figures["rest"]] * 2


@linux_only
@pytest.mark.parametrize("ranks", [1, 2])
def test_accelerate_keeps_the_budget_and_shards(tmp_path, ranks):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    group |= {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": 1, "OMP_NUM_THREADS": 1}
    started = []
    for rank in range(ranks):
        (tmp_path / str(rank)).mkdir()
        settings = {name: str(value) for name, value in (group | {"RANK": rank, "LOCAL_RANK": rank}).items()}
        started.append(start_script(tmp_path / str(rank), LINE + ACCELERATE, env=os.environ | settings))
    try:
        outputs = [finish(child) for child in started]
    finally:
        for child in started:
            child.kill()
    assert all("counts" in out for out, _ in outputs), outputs
    answers = [json.loads(out.splitlines()[-1]) for out, _ in outputs]
    assert sorted(x for answer in answers for x in answer["seen"]) == list(range(64))
    for answer in answers:
        assert answer["weight"] == pytest.approx(3, abs=0.01)
        assert answer["counts"] == [[256 // ranks, 7 * MiB]] * 2
