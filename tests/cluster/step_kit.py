"""A kit for one of two ranks, which compares itself with one process and records what it sends."""

import contextlib
import gc
import importlib
import math
import os
import resource

import psutil
import pytest
from device.kits import Kit

import headrace as hr


class RankKit(Kit):
    def __init__(self, name):
        super().__init__(name)
        self.rank, self.dist = int(os.environ["RANK"]), importlib.import_module(f"{name}.distributed")
        if self.is_torch:
            self.dist.init_process_group("gloo", os.environ["MEETING"], rank=self.rank, world_size=2)
        else:
            self.dist.init_parallel_env()
        self.exchanges, all_reduce = [], self.dist.all_reduce

        def recording(tensor, *arguments, **options):
            if tensor.dtype != self.lib.float64:  # the agreement's type
                self.exchanges.append(math.prod(tensor.shape))
            return all_reduce(tensor, *arguments, **options)

        self.dist.all_reduce = recording

    def wrap(self, model, **options):
        wrapper = self.nn.parallel.DistributedDataParallel if self.is_torch else self.lib.DataParallel
        return wrapper(model, **options)

    def part(self, batch, cut=None):
        """Rank 0 has the samples before `cut`."""
        cut = cut or len(batch["x"]) // 2
        return {key: value[cut:] if self.rank else value[:cut] for key, value in batch.items()}

    def step(self, model, loss_fn=None, kind="momentum", wrap=None, **options):
        wrapped = (wrap or self.wrap)(model)
        return hr.device.Step(wrapped, loss_fn or self.loss_fn, self.optimizer(model, kind), **options)

    def matches_one_process(
        self, loss_fn=None, limited=None, make=None, batches=None, cut=None, buckets=1, **options
    ):
        """Trains on this rank's parts, with `limited` if given, and alone on the whole batches."""
        loss_fn, (ours, alone) = loss_fn or self.loss_fn, ((make or self.mlp)() for _ in range(2))
        step, optimizer = self.step(ours, limited or loss_fn, **options), self.optimizer(alone)
        for batch in batches or [self.batch(12, seed=seed) for seed in range(3)]:
            self.exchanges.clear()
            loss = step(self.part(batch, cut))
            assert len(self.exchanges) == buckets
            wanted = loss_fn(alone, batch)
            wanted = wanted["loss"] if isinstance(wanted, dict) else wanted
            wanted.backward()
            if "clip" in options:
                assert float(self.nn.utils.clip_grad_norm_(alone.parameters(), options["clip"])) > 0.1
            optimizer.step()
            optimizer.zero_grad() if self.is_torch else optimizer.clear_grad(False)
            assert float(loss) == pytest.approx(float(wanted.detach()), rel=1e-4)
        assert self.difference(ours, alone) < 1e-5
        self.assert_ranks_are_equal(ours)
        return step

    def assert_ranks_are_equal(self, model):
        for value in self.state(model).values():
            first = self.tensor(value.astype("float64").reshape(-1))
            self.dist.broadcast(first, 0)
            assert (first.numpy() == value.reshape(-1)).all()

    @contextlib.contextmanager
    def room_for(self, size, rank):
        before = resource.getrlimit(resource.RLIMIT_DATA)
        if rank == self.rank:
            gc.collect()
            resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, before)
