"""`DataLoader`: torch's arguments and batches, from headrace's engine."""

from __future__ import annotations

import random
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils.data import _utils, dataloader

from headrace.collate.pad import Pad
from headrace.dropin import defaults
from headrace.dropin.driver import Arguments, Driver
from headrace.dropin.extras import Extras
from headrace.dropin.fetch import Explained, WorkerInfoSpy
from headrace.dropin.order_state import OrderState, from_text, to_text
from headrace.torch.collate import as_tensors, default_collate

_original_iter, _original_get_iterator = data.DataLoader.__iter__, data.DataLoader._get_iterator
_DATA_PIPES = data.IterDataPipe, data.MapDataPipe


class TorchDriver(Driver):
    def arguments(self) -> Arguments:
        loader = self.loader
        collate, batched = loader.collate_fn, loader._auto_collation
        is_default = collate is _utils.collate.default_collate
        if is_default and batched:
            collate = Explained(default_collate)
        elif isinstance(collate, Pad):
            collate = partial(as_tensors, collate)
        if loader.timeout and not loader.num_workers:
            raise ValueError("timeout needs num_workers > 0")
        return Arguments(
            dataset=loader.dataset,
            is_iterable=isinstance(loader.dataset, data.IterableDataset),
            is_batched=batched,
            batch_size=loader.batch_size or 1,
            drop_last=loader.drop_last,
            collate=collate,
            collate_is_default=is_default,
            workers=loader.num_workers,
            prefetch=loader.prefetch_factor or 2,
            persistent=loader.persistent_workers,
            timeout=loader.timeout,
            has_init=loader.worker_init_fn is not None,
            context=loader.multiprocessing_context or torch.multiprocessing.get_context(),
            fetch_many=_batched_reader(loader.dataset),
            last_step=_pinner() if loader.pin_memory else None,
        )

    def order_state(self) -> OrderState:
        return _TorchOrderState(self.loader)

    def start_sampler(self, new_workers: bool) -> tuple[Iterator[Any], int | None]:
        loader, seed = self.loader, None
        if new_workers:
            indices = iter(loader._index_sampler)
            seed = int(torch.empty((), dtype=torch.int64).random_(generator=loader.generator))
        if loader.num_workers:  # torch starts the sampler a second time, which an eager one can tell
            indices = iter(loader._index_sampler)
        return indices, seed

    def worker_set_up(self, seed: int) -> Callable[[int], None]:
        loader = self.loader
        return partial(_set_up_worker, loader.dataset, loader.num_workers, seed, loader.worker_init_fn)


def iterate(loader: Any) -> Iterator[Any]:
    batches: Iterator[Any] = (
        _original_iter(loader) if isinstance(loader.dataset, _DATA_PIPES) else loader._get_iterator()
    )
    return batches


def _get_iterator(loader: Any) -> Any:
    """Subclasses call this in place of `__iter__`, or wrap it."""
    if isinstance(loader.dataset, _DATA_PIPES):
        warnings.warn("headrace leaves DataPipes to torch's own loader, without a budget", stacklevel=2)
        return _original_get_iterator(loader)
    return TorchDriver.of(loader).start()


class DataLoader(Extras, data.DataLoader):  # type: ignore[misc]
    """`torch.utils.data.DataLoader`, within a memory budget and with errors that name the sample.

    It takes the original's arguments, and these:

    Args:
        memory: Bytes, or a size such as "512MiB". Loaders without it share one budget a process.
        on_error: What a failing sample does: "raise" (the default), "drop" or "replace".
        max_failures: How many samples may be dropped or replaced in one epoch; 100 by default.
        sample_timeout: The seconds that a worker may spend on one sample, or None for no limit.
        fuse: Whether the dataset's known image transforms run on the native path, to within rounding.
    """

    _driver_type = TorchDriver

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
        super().__init__(dataset, *args, **kwargs)
        self._keep_options(memory, on_error, max_failures, sample_timeout, fuse)

    def __iter__(self) -> Iterator[Any]:
        return iterate(self)

    def _get_iterator(self) -> Any:
        return _get_iterator(self)


def take_over() -> None:
    """Make every torch DataLoader in this process run on headrace."""
    dataloader.DataLoader.__iter__ = iterate
    dataloader.DataLoader._get_iterator = _get_iterator
    DataLoader.lend_to(dataloader.DataLoader)


class _WorkerInfo(WorkerInfoSpy, _utils.worker.WorkerInfo):  # type: ignore[misc]
    pass


def _set_up_worker(dataset: Any, workers: int, base_seed: int, init: Any, number: int) -> None:
    torch.set_num_threads(1)
    random.seed(base_seed + number)
    torch.manual_seed(base_seed + number)
    np.random.seed(_utils.worker._generate_state(base_seed, number))
    _utils.worker._worker_info = _WorkerInfo(
        id=number, num_workers=workers, seed=base_seed + number, dataset=dataset
    )
    if init:
        init(number)


def _batched_reader(dataset: Any) -> Callable[[Any], Any] | None:
    inner = dataset
    while type(inner) is data.Subset:  # which has the method only to pass it on
        inner = inner.dataset
    return dataset.__getitems__ if getattr(inner, "__getitems__", None) else None


def _pinner() -> Callable[[Any], Any] | None:
    """torch's own pinned memory, as only that knows when a user's non-blocking copy has ended."""
    if not torch.cuda.is_available():
        warnings.warn("pin_memory is set, but there is no CUDA device, so nothing is pinned", stacklevel=6)
        return None
    device = torch.cuda.current_device()

    def pin(batch: Any) -> Any:
        with torch.cuda.device(device):
            return _utils.pin_memory.pin_memory(batch)

    return pin


class _TorchOrderState(OrderState):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader._index_sampler)
        found = (getattr(owner, "generator", None) for owner in (loader, *self.samplers))
        self._generators = [generator for generator in found if isinstance(generator, torch.Generator)]

    def save_framework(self) -> str:
        return _saved(torch.default_generator)

    def load_framework(self, state: str) -> None:
        _load(torch.default_generator, state)

    def save_own(self) -> dict[str, Any]:
        return super().save_own() | {"generators": [_saved(generator) for generator in self._generators]}

    def load_own(self, state: dict[str, Any]) -> None:
        super().load_own(state)
        for generator, saved in zip(self._generators, state["generators"], strict=False):
            _load(generator, saved)


def _saved(generator: Any) -> str:
    return to_text(generator.get_state().numpy().tobytes())


def _load(generator: Any, text: str) -> None:
    generator.set_state(torch.frombuffer(bytearray(from_text(text)), dtype=torch.uint8))
