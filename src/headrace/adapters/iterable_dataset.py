"""A Hugging Face `IterableDataset` as a stream's function."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

from headrace.adapters.dataset import TABLE_FORMATS
from headrace.adapters.layout import Layout, undecoded
from headrace.core.context import current

# NumPy seeds a generator with 128 bits from the system if it is given none.
_LARGEST_SEED = 1 << 64


class Passes:
    def __init__(self, dataset: Any, sharded: bool | None) -> None:
        """Unless `sharded` says who divides it, or `datasets` has been told to, that is done here."""
        if not type(dataset).__iter__.__module__.startswith("datasets."):  # its copies would lose that
            raise TypeError("this IterableDataset has an __iter__ of its own: write hr.Stream(lambda: data)")
        self._is_whole = not (sharded or dataset._distributed)
        self.is_sharded = sharded is None or not self._is_whole
        self._format = dataset._formatting and dataset._formatting.format_type
        self._layout = None if self._format in TABLE_FORMATS else Layout(dataset.features)
        self.classes = self._layout.classes if self._layout else ()
        media = self._layout.media if self._layout and dataset.features else []
        # NumPy's strings would drop a file's last zeros, so the other columns are formatted afterwards.
        self._unformatted = media if self._format else []
        self._dataset = undecoded(dataset.with_format(None) if self._unformatted else dataset, media)

    def __call__(self, context: Any) -> Iterator[Any]:
        # A pass that starts again within an epoch is another attempt, and gets another order.
        epoch = context.epoch + (current().attempt << 32)
        rows = self._part(epoch, context.rank, context.world_size if self._is_whole else 1)
        if self._unformatted:
            rows = self._formatted(rows)
        for row in rows:
            yield self._layout.record_of(row) if self._layout else row

    def _part(self, epoch: int, rank: int, world_size: int) -> Iterator[Any]:
        from datasets.distributed import split_dataset_by_node

        dataset = self._dataset.cast(self._dataset.features)  # a copy, whose epoch is its own
        steps, own = list(_steps_in(dataset._ex_iterable)), (0, None, 1)
        if world_size > 1 and any(map(_is_unseeded, steps)):
            raise ValueError(
                f"the IterableDataset is shuffled or interleaved without a seed, so each of the {world_size} "
                "ranks would divide another order, and rows would be lost. Pass the same seed= on every rank."
            )
        if world_size > 1 and self.is_sharded:
            # Divided by shards, `take` and `skip` would choose other rows than they do on one rank.
            if any(type(step).__name__.startswith(("Take", "Skip")) for step in steps):
                own = rank, None, world_size
            else:
                dataset = split_dataset_by_node(dataset, rank, world_size)
        dataset.set_epoch(epoch)
        return islice(dataset, *own)

    def _formatted(self, rows: Iterator[Any]) -> Iterator[Any]:
        from datasets.formatting import get_formatter

        formatter = get_formatter(self._format)
        for row in rows:
            others = {name: value for name, value in row.items() if name not in self._unformatted}
            yield row | formatter.recursive_tensorize(others)


def _steps_in(step: Any) -> Iterator[Any]:
    yield step
    for inner in [step.ex_iterable] if hasattr(step, "ex_iterable") else getattr(step, "ex_iterables", ()):
        yield from _steps_in(inner)


def _is_unseeded(step: Any) -> bool:
    bits = getattr(getattr(step, "generator", None), "bit_generator", None)
    entropy = getattr(getattr(bits, "seed_seq", None), "entropy", 0)
    return isinstance(entropy, int) and entropy >= _LARGEST_SEED
