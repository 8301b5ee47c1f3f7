"""`DataLoader`: Paddle's arguments and batches, from headrace's engine."""

from __future__ import annotations

import contextlib
import itertools
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import paddle
from paddle.io.dataloader import collate as original
from paddle.io.dataloader import flat, worker

from headrace.dropin import defaults
from headrace.dropin.driver import Arguments, Driver
from headrace.dropin.extras import Extras
from headrace.dropin.fetch import Explained, WorkerInfoSpy
from headrace.dropin.order_state import OrderState
from headrace.paddle.collate import default_collate, flattened
from headrace.paddle.handoff import handoff_to
from headrace.paddle.tensors import DenseTensor
from headrace.paddle.workers import keeping_workers, start_method


class PaddleDriver(Driver):
    def arguments(self) -> Arguments:
        loader = self.loader
        batched, is_iterable = (
            loader.auto_collate_batch,
            isinstance(loader.dataset, paddle.io.IterableDataset),
        )
        is_default = batched and loader.collate_fn in (None, original.default_collate_fn)
        collate: Callable[[Any], Any] = partial(
            flattened, loader.collate_fn or original.default_convert_fn, loader.num_workers > 0
        )
        if is_default:
            collate = Explained(default_collate)
        if handoff := handoff_to(loader.places[0]) if paddle.in_dynamic_mode() else None:
            handoff.scalars = False
        return Arguments(
            dataset=loader.dataset,
            is_iterable=is_iterable,
            is_batched=batched,
            batch_size=loader.batch_size or 1,
            drop_last=loader.drop_last,
            collate=collate,
            collate_is_default=is_default,
            workers=loader.num_workers,
            prefetch=loader.prefetch_factor,
            persistent=loader._persistent_workers,
            timeout=loader.timeout,
            has_init=loader.worker_init_fn is not None,
            context=start_method(),
            handoff=handoff,
            turns_carry_over=True,
        )

    def order_state(self) -> OrderState:
        return _PaddleOrderState(self.loader.batch_sampler)

    def start_sampler(self, new_workers: bool) -> tuple[Iterator[Any], int | None]:
        loader = self.loader
        indices: Iterator[Any] = iter(())
        if not isinstance(loader.dataset, paddle.io.IterableDataset):
            indices = iter(loader.batch_sampler if loader.auto_collate_batch else range(len(loader.dataset)))
        draws_seed = new_workers and loader.num_workers
        return indices, int(np.random.randint(0, sys.maxsize, dtype=np.int64)) if draws_seed else None

    def worker_set_up(self, seed: int) -> Callable[[int], None]:
        loader = self.loader
        return partial(_set_up_worker, loader.dataset, loader.num_workers, seed, loader.worker_init_fn)


def iterate(loader: Any) -> Iterator[Any]:
    batches = PaddleDriver.of(loader).start()
    return batches if paddle.in_dynamic_mode() else _for_static_graph(batches, loader)


class DataLoader(Extras, paddle.io.DataLoader):  # type: ignore[misc]
    """`paddle.io.DataLoader`, within a memory budget and with errors that name the sample.

    It takes the original's arguments, and these:

    Args:
        memory: Bytes, or a size such as "512MiB". Loaders without it share one budget a process.
        on_error: What a failing sample does: "raise" (the default), "drop" or "replace".
        max_failures: How many samples may be dropped or replaced in one epoch; 100 by default.
        sample_timeout: The seconds that a worker may spend on one sample, or None for no limit.
        fuse: Whether the dataset's known image transforms run on the native path, to within rounding.
    """

    _driver_type = PaddleDriver

    def __init__(
        self,
        dataset: Any,
        *args: Any,
        memory: int | str | None = None,
        on_error: str | None = None,
        max_failures: int | None = None,
        sample_timeout: float | None = defaults.SAMPLE_TIMEOUT,
        fuse: bool | None = None,
        **kwargs: Any,
    ) -> None:
        keeping_workers(super().__init__.__func__)(self, dataset, *args, **kwargs)
        self._keep_options(memory, on_error, max_failures, sample_timeout, fuse)

    def __iter__(self) -> Iterator[Any]:
        return iterate(self)


def take_over() -> None:
    """Make every Paddle DataLoader and reader decorator in this process run on headrace."""
    from headrace.paddle import reader

    paddle.io.DataLoader.__init__ = keeping_workers(paddle.io.DataLoader.__init__)
    paddle.io.DataLoader.__iter__ = iterate
    DataLoader.lend_to(paddle.io.DataLoader)
    for module in (paddle.reader, paddle.reader.decorator):
        for name in reader.__all__:
            setattr(module, name, getattr(reader, name))


def _for_static_graph(batches: Iterator[Any], loader: Any) -> Iterator[Any]:
    """A step takes one batch for each place, and an incomplete last step is left out."""
    places = loader.places
    while len(group := list(itertools.islice(batches, len(places)))) == len(places):
        step = [_dense_tensors(batch, place, loader) for batch, place in zip(group, places, strict=True)]
        del group
        yield step[0] if loader.return_list and len(places) == 1 else step


def _dense_tensors(batch: Any, place: Any, loader: Any) -> Any:
    arrays, structure = flat._flatten_batch(batch)
    tensors = [DenseTensor() for _ in arrays]
    for tensor, array in zip(tensors, arrays, strict=True):
        tensor.set(
            array, paddle.CUDAPlace(place.gpu_device_id()) if place.is_gpu_place() else paddle.CPUPlace()
        )
    if loader.return_list:
        return flat._restore_batch(tensors, structure)
    names = [variable.name for variable in loader.feed_list]
    if len(names) != len(tensors):
        raise ValueError(f"feed_list names {names}, but a batch has {len(tensors)} arrays")
    return dict(zip(names, tensors, strict=True))


class _WorkerInfo(WorkerInfoSpy, worker.WorkerInfo):  # type: ignore[misc]
    pass


# Held for a worker process's whole life.
_in_worker = contextlib.ExitStack()


def _set_up_worker(dataset: Any, workers: int, base_seed: int, init: Any, number: int) -> None:
    random.seed(base_seed + number)
    paddle.seed(base_seed + number)
    np.random.seed(worker._generate_states(base_seed, number))
    worker._worker_info = _WorkerInfo(id=number, num_workers=workers, dataset=dataset, seed=base_seed)
    if init:
        init(number)
    _in_worker.enter_context(paddle.base.dygraph.guard(place=paddle.CPUPlace()))


class _PaddleOrderState(OrderState):
    """Paddle's samplers draw from NumPy."""

    def save_framework(self) -> None:
        return None

    def load_framework(self, state: None) -> None:
        pass
