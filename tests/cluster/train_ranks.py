"""Trains a linear model on the loader's batches. Run as FRAMEWORK FOLDER under a launcher."""

import json
import os
import sys
from pathlib import Path

import numpy as np

import headrace as hr
from headrace import vision

RATE, START = 0.1, np.array([[0.5], [-1.0], [2.0]], "f4")


def example(n):
    x = hr.rng().normal(size=3).astype("f4")
    return {"n": n, "x": x, "y": np.float32([x @ [1, 2, 3] + n / 10])}


def plan(size):
    """21 samples: on two ranks, the last step has one for the first and none for the second."""
    return hr.Pipeline(range(21)).shuffle().map(example).batch(size)


def alone(size):
    """The weights of one process on the same global batches."""
    weights, loader = START.copy(), hr.Loader(plan(size), world_size=1)
    for batch in (batch for _ in range(2) for batch in loader):
        weights -= RATE * 2 * batch["x"].T @ (batch["x"] @ weights - batch["y"]) / len(batch["n"])
    return weights


def train(framework, model, optimizer, total_of, clear):
    loader, seen = hr.Loader(plan(5), to=framework), []
    for batch in (batch for _ in range(2) for batch in loader):
        is_real = ~batch["is_padding"]
        errors = ((model(batch["x"]) - batch["y"]) ** 2)[:, 0] * is_real.to(batch["x"].dtype)
        # The frameworks average over ranks, whose batches may differ in size.
        (errors.sum() * loader.world_size / int(total_of(is_real.sum()))).backward()
        optimizer.step()
        clear()
        seen += batch["n"][is_real].tolist()
    return {"rank": loader.rank, "steps": len(loader), "seen": seen}


def with_torch():
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("gloo")
    layer = torch.nn.Linear(3, 1, bias=False)
    layer.weight.data.copy_(torch.tensor(START.T))
    optimizer = torch.optim.SGD(layer.parameters(), RATE)

    def total_of(count):
        distributed.all_reduce(count)
        return count

    result = train(
        "torch", torch.nn.parallel.DistributedDataParallel(layer), optimizer, total_of, layer.zero_grad
    )
    distributed.barrier()
    return result | {"weights": layer.weight.T.tolist()}


def with_paddle():
    import paddle
    import paddle.distributed as distributed

    distributed.init_parallel_env()
    layer = paddle.nn.Linear(3, 1, bias_attr=False)
    layer.weight.set_value(START)
    optimizer = paddle.optimizer.SGD(RATE, layer.parameters())

    def total_of(count):
        distributed.all_reduce(count)
        return count

    result = train("paddle", paddle.DataParallel(layer), optimizer, total_of, optimizer.clear_grad)
    distributed.barrier()
    return result | {"weights": layer.weight.tolist()}


def with_jax(port, process):
    import jax

    jax.distributed.initialize(f"127.0.0.1:{port}", 2, int(process), cluster_detection_method="deactivate")
    loader = hr.Loader(plan(5), to="jax")
    seen = [n for _ in range(2) for batch in loader for n in batch["n"][~batch["is_padding"]].tolist()]
    result = {"rank": loader.rank, "steps": len(loader), "seen": seen, **global_arrays(jax)}
    jax.distributed.shutdown()
    return result


def global_arrays(jax):
    """Over both processes' devices."""
    from jax.experimental.multihost_utils import process_allgather
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh = Mesh(np.array(jax.devices()), ("data",))

    def read(plan, spec=("data",), **options):
        loader = hr.Loader(
            plan, to="jax", device=NamedSharding(mesh, PartitionSpec(*spec)), workers=0, **options
        )
        return [process_allgather(batch, tiled=True) for batch in loader]

    def pictures(on_device):
        records = [{"image": np.full((6, 6, 3), 9 * n, np.uint8), "label": n} for n in range(9)]
        load = vision.Load(vision.Normalize(on_device=on_device), vision.Erase(1, value=5))
        return hr.Pipeline(records).map(load).batch(3).map(vision.Mix(9))

    errors = [
        float(abs(ours["image"] - theirs["image"]).max())
        for options in ({}, {"world_size": 1})
        for ours, theirs in zip(*(read(pictures(each), **options) for each in (True, False)), strict=True)
    ]
    try:
        refusal = str(read(plan(5), spec=()))
    except ValueError as error:
        refusal = str(error)
    return {
        "global": [[b["n"][~b["is_padding"]].tolist(), len(b["n"])] for b in read(plan(5))],
        "whole": [batch["n"].tolist() for batch in read(plan(4)[:2], world_size=1)],
        "errors": errors,
        "refusal": refusal,
    }


if __name__ == "__main__":
    name, folder, *more = sys.argv[1:]
    outcome = globals()[f"with_{name}"](*more)
    Path(folder, f"{outcome['rank']}.json").write_text(json.dumps(outcome))
    os._exit(0)  # gloo's threads sometimes abort an ordinary exit
