"""The drop-ins against the real loaders, over a seeded sweep of arguments and sample structures."""

import collections
import contextlib
import gc
import os
import pickle
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
import torch
from support import ROOT

import headrace.paddle
import headrace.torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

Point = collections.namedtuple("Point", "x y")
LENGTH = 23
PADDLE_SEEDS = range(54)


def worker_of(framework):
    info = (torch.utils.data if framework is torch else paddle.io).get_worker_info()
    return [-1, 0, 0] if info is None else [info.id, info.num_workers, info.seed % 1000]


def draws(framework):
    """What a worker's global generators give. Paddle reads ahead in a thread when it has no workers."""
    if framework is paddle and paddle.io.get_worker_info() is None:
        return np.zeros(3)
    return np.array([random.random(), np.random.rand(), framework.rand([1]).item()])


STRUCTURES = {
    "pair": lambda i, f: (np.full((2, 3), i, "f4"), i),
    "large": lambda i, f: (np.full((3, 40, 50), i, "f4"), np.int32(i), i / 2),
    "array": lambda i, f: np.full(9000, i, "i4"),
    "dict": lambda i, f: {
        "x": np.full(4, i),
        "name": f"n{i}",
        "inner": {"flag": i % 2 == 0, "y": np.float32(i)},
    },
    "ordered dict": lambda i, f: collections.OrderedDict(b=np.full(9000, i / 2), a=i),
    "named tuple": lambda i, f: Point(np.full(9000, i, "u1").repeat(3), [i, 2 * i, 3]),
    "list": lambda i, f: [np.array(i), (i, "a"), np.arange(3.0)],
    "tensors": lambda i, f: (f.full([2], float(i)), f.full([80, 80], i, dtype=f.int64)),
    "worker": lambda i, f: (i, np.array(worker_of(f)), draws(f), int(os.environ.get("WORKER_MARK", -1))),
}


def mark_worker(number):
    os.environ["WORKER_MARK"] = str(number + 10)


def own_collate(framework):
    def collate(samples):
        pair = np.arange(20_000.0) * len(samples), framework.ones([2])
        return {"count": len(samples), "pair": pair, "worker": np.array(worker_of(framework))}

    return collate


def make_dataset(framework, structure, iterable):
    data = torch.utils.data if framework is torch else paddle.io

    class Items(data.Dataset):
        def __len__(self):
            return LENGTH

        def __getitem__(self, i):
            return STRUCTURES[structure](int(i), framework)

    class Shards(data.IterableDataset):
        def __iter__(self):
            number, count, _ = worker_of(framework)
            start, stop = (0, LENGTH) if count < 2 else [(0, 5), (5, 19), (19, LENGTH)][number]
            return (STRUCTURES[structure](i, framework) for i in range(start, stop))

    return Shards() if iterable else Items()


def describe(value):
    if isinstance(value, (torch.Tensor, paddle.Tensor, np.ndarray)):
        return (
            type(value).__name__,
            str(value.dtype),
            tuple(value.shape),
            np.asarray(value.tolist()).tobytes(),
        )
    if isinstance(value, dict):
        return type(value).__name__, [(key, describe(field)) for key, field in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value).__name__, [describe(item) for item in value]
    return type(value).__name__, value


def observe(make_loader, seed, epochs):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed), paddle.seed(seed)
    loader = make_loader()
    try:
        length = len(loader)
    except (TypeError, ValueError) as error:
        length = type(error)
    return length, [[describe(batch) for batch in loader] for _ in range(epochs)], torch.rand(1).item()


def common_arguments(pick, framework):
    arguments = {"num_workers": pick.choice([0, 0, 1, 2, 3]), "batch_size": pick.choice([1, 4, 5, 30, None])}
    if arguments["batch_size"]:
        arguments["drop_last"] = pick.random() < 0.3
    if arguments["num_workers"]:
        arguments["prefetch_factor"] = pick.choice([1, 2, 4])
        arguments["persistent_workers"] = pick.random() < 0.4
        arguments["worker_init_fn"] = pick.choice([None, mark_worker])
        arguments["timeout"] = pick.choice([0, 100])
    if pick.random() < 0.2 and arguments["batch_size"]:
        arguments["collate_fn"] = own_collate(framework)
    return arguments


def without_batching(arguments):
    return {name: value for name, value in arguments.items() if name not in ("batch_size", "drop_last")}


@pytest.mark.parametrize("seed", range(72))
def test_torch(seed):
    data = torch.utils.data

    def make(kind):
        pick = random.Random(seed)
        arguments, iterable = common_arguments(pick, torch), pick.random() < 0.3
        dataset = make_dataset(torch, list(STRUCTURES)[seed % len(STRUCTURES)], iterable)
        order = (
            None
            if iterable
            else pick.choice(["plain", "shuffle", "generator", "weights", "ranks", "batches"])
        )
        if order in ("shuffle", "generator"):
            arguments |= {
                "shuffle": True,
                "generator": torch.Generator().manual_seed(1) if order == "generator" else None,
            }
        elif order == "weights":
            arguments["sampler"] = data.WeightedRandomSampler(range(LENGTH), 11)
        elif order == "ranks":
            dataset = data.Subset(dataset, range(3, 20))
            arguments["sampler"] = data.DistributedSampler(dataset, num_replicas=2, rank=1)
        elif order == "batches":
            arguments = without_batching(arguments) | {"batch_sampler": [[3], [9, 1, 1], [0, 22]]}
        return kind(dataset, pin_memory=pick.random() < 0.2, **arguments)

    assert observe(lambda: make(headrace.torch.DataLoader), seed, 2) == observe(
        lambda: make(data.DataLoader), seed, 2
    )


def paddle_loader(kind, seed):
    io = paddle.io
    pick = random.Random(seed)
    arguments, iterable = common_arguments(pick, paddle), pick.random() < 0.3
    structure = list(STRUCTURES)[seed % len(STRUCTURES)]
    if iterable:  # Paddle's persistent workers hang on these, or lose the short last batch
        arguments.pop("persistent_workers", None)
    dataset = make_dataset(paddle, structure, iterable)
    order = None if iterable else pick.choice(["plain", "shuffle", "weights", "ranks"])
    if order == "shuffle":
        arguments["shuffle"] = True
    elif order == "weights":
        sampler = io.WeightedRandomSampler(np.arange(1.0, LENGTH + 1), 11)
        arguments = without_batching(arguments) | {
            "batch_sampler": io.BatchSampler(sampler=sampler, batch_size=4)
        }
    elif order == "ranks":
        batches = io.DistributedBatchSampler(dataset, 3, num_replicas=2, rank=1, shuffle=True)
        arguments = without_batching(arguments) | {"batch_sampler": batches}
    options = {"use_shared_memory": pick.random() < 0.5, "use_buffer_reader": pick.random() < 0.5}
    if kind is paddle.io.DataLoader:  # on a busy machine its workers can remove shared memory too early
        options["use_shared_memory"] = False
    return kind(dataset, places=pick.choice([None, "cpu", paddle.CPUPlace()]), **options, **arguments)


@pytest.fixture(scope="module")
def from_paddle(tmp_path_factory):
    """What Paddle's own loader gives. It runs elsewhere, as now and then it crashes."""
    folder = tmp_path_factory.mktemp("paddle")
    command, env = [sys.executable, __file__, folder], os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    for _ in PADDLE_SEEDS:  # each attempt goes on from the last
        child = subprocess.Popen(command, env=env, start_new_session=True)
        try:
            if child.wait() == 0:
                return lambda seed: pickle.loads((folder / str(seed)).read_bytes())
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)  # its workers outlive a crash
    raise AssertionError("Paddle's loader kept crashing")


@pytest.mark.parametrize("seed", PADDLE_SEEDS)
def test_paddle(seed, from_paddle):
    assert observe(lambda: paddle_loader(headrace.paddle.DataLoader, seed), seed, 2) == from_paddle(seed)


@pytest.mark.parametrize("return_list", [True, False])
@pytest.mark.parametrize("places", [1, 2])
def test_paddle_static_graph(return_list, places):
    def contents(value):
        if isinstance(value, dict):
            return {key: contents(field) for key, field in value.items()}
        return (
            [contents(v) for v in value]
            if isinstance(value, list)
            else (type(value), describe(np.array(value)))
        )

    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            feeds = [paddle.static.data("x", [None, 2, 3]), paddle.static.data("y", [None], "int64")]
            total = paddle.sum(feeds[0]) + paddle.sum(feeds[1]).astype("float32")
        arguments = make_dataset(paddle, "pair", False), feeds, [paddle.CPUPlace()] * places, return_list
        ours, theirs = (
            list(kind(*arguments, batch_size=5)())
            for kind in (headrace.paddle.DataLoader, paddle.io.DataLoader)
        )
        assert contents(ours) == contents(theirs)
        if places == 1 and not return_list:
            assert paddle.static.Executor().run(program, feed=ours[0], fetch_list=[total]) == [70]
    finally:
        paddle.disable_static()


if __name__ == "__main__":
    gc.disable()  # a forked worker must not finalise the iterators that it inherits
    for seed in PADDLE_SEEDS:
        if not (file := Path(sys.argv[1], str(seed))).exists():
            signal.alarm(15)  # it can hang, too
            seen = observe(lambda seed=seed: paddle_loader(paddle.io.DataLoader, seed), seed, 2)
            file.write_bytes(pickle.dumps(seen))
            gc.collect()
    os._exit(0)
