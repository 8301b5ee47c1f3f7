"""The code that a drop-in's workers run."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace.collate.default import common_kind, fields_of, holds_numbers, require_one_shape
from headrace.core.context import current
from headrace.core.errors import CollateError, add_note
from headrace.core.nest import Path, field_name
from headrace.core.protocols import Stage
from headrace.plan.stages import REJECTED

_TRANSPOSED = (
    "is a list of numbers, which the default collation transposes into one tensor for each position. "
    "For one tensor, return an array or pass collate_fn=headrace.Pad()."
)
_FILTER = 'To leave samples out, raise an exception in the dataset and pass on_error="drop".'
UNDIVIDED = (
    "this dataset does not ask which worker it is in, so unless it draws its samples at random, each comes "
    "once per worker. Split it by get_worker_info(), or use at most one worker."
)


class WorkerInfoSpy:
    """Mixed into a framework's WorkerInfo, to see whether the dataset asks which worker it is in."""

    was_asked = False

    def __getattribute__(self, name: str) -> Any:
        if name in ("id", "num_workers", "seed"):
            WorkerInfoSpy.was_asked = True
        return super().__getattribute__(name)


class NextItem:
    """Reads an iterable dataset. Its input is the number of the pass, so a new one starts afresh."""

    def __init__(self, dataset: Any, may_repeat: bool) -> None:
        self._dataset = dataset
        self._may_repeat = may_repeat
        self._pass: int | None = None
        self._items: Iterator[Any] = iter(())

    def __call__(self, number: int) -> Any:
        if number != self._pass:
            self._pass, self._items = number, iter(self._dataset)
        item = next(self._items, REJECTED)
        if item is REJECTED:
            self._items = iter(())
        elif self._may_repeat:
            self._may_repeat = False
            if not WorkerInfoSpy.was_asked:
                current().notice(UNDIVIDED)
        return item


class OnlyItem:
    """For a loader without batching, whose jobs have one input."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, items: list[Any]) -> Any:
        try:
            return self._collate(items[0])
        except CollateError as error:  # its numbers count within the one input
            raise ValueError(str(error)) from None


class UsersCollate:
    """A `collate_fn` that filters may be left with nothing, and then fails without saying so."""

    def __init__(self, collate: Callable[[Any], Any]) -> None:
        self._collate = collate

    def __call__(self, samples: Any) -> Any:
        try:
            return self._collate(samples)
        except Exception as error:
            if isinstance(samples, list) and all(sample is None for sample in samples):
                add_note(error, f"headrace: the batch is empty, since each of its samples is None. {_FILTER}")
            elif isinstance(error, (IndexError, ValueError)) and _was_given_nothing(error):
                add_note(error, f"headrace: collate_fn seems to have left this batch empty. {_FILTER}")
            raise


def _was_given_nothing(error: Exception) -> bool:
    """Whether the first argument of a function on the way is an empty list by now."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
        first = next((frame.f_locals.get(name) for name in names if name != "self"), None)
        if type(first) is list and not first:
            return True
    return False


class Explained(Stage):
    """A framework's default collation, with errors that name the field and the samples."""

    stacks_in_place = True

    def __init__(self, collate: Callable[[Sequence[Any]], Any]) -> None:
        self._collate = collate
        self._is_first = True

    def __call__(self, samples: Sequence[Any]) -> Any:
        try:
            batch = self._collate(samples)
        except Exception:
            _raise_mismatch(samples, ())
            raise
        if self._is_first:
            self._is_first = False
            if (path := _list_of_numbers(samples[0], ())) is not None:
                current().notice(f"{field_name(path)} {_TRANSPOSED}")
        return batch


def _raise_mismatch(values: Sequence[Any], path: Path) -> None:
    kind = common_kind(values, path)
    if kind == "array":
        require_one_shape([tuple(getattr(value, "shape", ())) for value in values], path, "collate_fn")
    elif kind in ("dict", "sequence"):
        if all(isinstance(value, list) and holds_numbers(value) for value in values):
            require_one_shape([(len(value),) for value in values], path, "collate_fn")
        for key, field in fields_of(values, path).items():
            _raise_mismatch(field, (*path, key))


def _list_of_numbers(value: Any, path: Path) -> Path | None:
    if isinstance(value, list) and path and len(value) > 1 and holds_numbers(value):
        return path
    if not isinstance(value, (dict, tuple, list)):
        return None
    fields = value.items() if isinstance(value, dict) else enumerate(value)
    return next(filter(None, (_list_of_numbers(field, (*path, key)) for key, field in fields)), None)
