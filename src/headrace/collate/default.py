"""The default way to turn samples into a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.collate.box_fields import TEXTS, has_boxes, sort_fields, undeclared, without_declaration
from headrace.core.context import active
from headrace.core.errors import CollateError
from headrace.core.nest import Path, field_name, rebuild
from headrace.core.tensors import as_numpy, is_tensor

_NUMBERS = (int, float, complex, np.number, np.bool_)
# A lower "rate" is something else, such as a rating.
_LOWEST_SAMPLE_RATE = 1000
_PYTHON_DTYPES: dict[type, type] = {int: np.int64, float: np.float64, bool: np.bool_}


def kind_of(value: Any) -> str:
    if isinstance(value, (np.ndarray, *_NUMBERS)) or is_tensor(value):
        return "array"
    if isinstance(value, Mapping):
        return "dict"
    if isinstance(value, (list, tuple)):
        return "sequence"
    return "None" if value is None else "object"


def collate(values: Sequence[Any], path: Path = ()) -> Any:
    """Stack arrays, numbers and lists of numbers; keep dicts and tuples; list everything else."""
    first = values[0]
    if dtype := _PYTHON_DTYPES.get(type(first)) if len(set(map(type, values))) == 1 else None:
        try:
            return np.array(values, dtype)
        except OverflowError:  # left to choose, NumPy would round them to floats
            return np.array(values, np.uint64 if min(values) >= 0 and max(values) >> 64 == 0 else object)
    kind = common_kind(values, path)
    if kind == "array" or all(isinstance(value, list) and holds_numbers(value) for value in values):
        return stack(values, path)
    if kind == "dict" and all(map(has_boxes, values)):
        return _collate_detections(values, path)
    if kind == "dict":
        return {key: collate(field, (*path, key)) for key, field in fields_of(values, path).items()}
    if kind == "sequence":
        return rebuild(first, (collate(field, (*path, i)) for i, field in fields_of(values, path).items()))
    return list(values)


def _collate_detections(samples: Sequence[Any], path: Path) -> dict[Any, Any]:
    """Boxes and their fields are padded to the most in the batch: labels with -1, the rest with 0."""
    fields = fields_of(list(map(without_declaration, samples)), path)
    declared, doubtful = sort_fields(samples)
    # Numbers of one length come out the same whether they are stacked or padded.
    if doubtful := [name for name in doubtful if not _are_even(fields[name])]:
        raise undeclared(doubtful)
    padded = {"boxes", *declared}
    if any(isinstance(name, str) for name in fields.get("image_id", ())):  # joined sources differ in this
        fields["image_id"] = list(map(str, fields["image_id"]))
    batch = {
        key: pad_per_box(field, (*path, key))[0] if key in padded else collate(field, (*path, key))
        for key, field in fields.items()
    }
    batch.setdefault("boxes_lengths", np.array([len(boxes) for boxes in fields["boxes"]], np.int64))
    return batch


def _are_even(values: Sequence[Any]) -> bool:
    return all(map(is_array, values)) and len(set(map(len, values))) == 1


def is_array(value: Any) -> bool:
    """Whether it has an axis, or is a list that stands for such an array."""
    return holds_numbers(value) if isinstance(value, list) else len(getattr(value, "shape", ())) > 0


def pad_per_box(
    values: Sequence[Any], path: Path, value: float | None = None, multiple: int = 1
) -> tuple[Any, NDArray[Any] | None]:
    """The batch and its lengths. Entries that are no numbers stay a list for each sample, without lengths."""
    if path[-1] == TEXTS or not all(_nests_numbers(item) for item in values if isinstance(item, list)):
        return list(values), None
    if ragged := [i for i, item in enumerate(values) if isinstance(item, list) and not holds_numbers(item)]:
        # Kept as lists, they would be an array in each batch where their lengths happen to agree.
        problem = f"cannot pad {field_name(path)}: its entries differ in length in sample {ragged[0]}"
        raise CollateError(problem, ragged[0], ragged[0], "To keep them unpadded, make each entry a tuple.")
    arrays = [as_numpy(value) for value in values]
    is_labels = path[-1] == "labels" and all(array.dtype.kind in "iuf" for array in arrays)
    if is_labels:  # room for -1, and one dtype whether or not there are boxes
        arrays = [a.astype(np.int64) if a.dtype.kind == "u" or not len(a) else a for a in arrays]
    # An image without boxes may have any dtype and other axes, as an empty list has.
    is_any_filled = any(map(len, arrays))
    rows: list[Any] = (
        [array if len(array) else [] for array in arrays] if is_any_filled else arrays[:1] * len(arrays)
    )
    return pad(rows, path, 0, -is_labels if value is None else value, multiple)


def pad(
    values: Sequence[Any], path: Path, axis: int, value: float, multiple: int = 1, left: bool = False
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The batch, and each sample's length."""
    arrays = [as_numpy(value) for value in values]
    # An empty list has no dtype and no other axes of its own.
    real = [i for i, value in enumerate(values) if not (isinstance(value, list) and not value)]
    first = real[0] if real else 0
    shape = arrays[first].shape
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"cannot pad axis {axis} of {field_name(path)}, which has shape {shape}")
    axis %= len(shape)
    lengths = np.zeros(len(arrays), np.int64)
    for i in real:
        found = arrays[i].shape
        if len(found) != len(shape) or found[:axis] + found[axis + 1 :] != shape[:axis] + shape[axis + 1 :]:
            problem = (
                f"cannot pad {field_name(path)}: sample {first} has shape {shape}, sample {i} has {found}"
            )
            raise CollateError(
                problem, first, i, f"Only axis {axis} may differ. Choose another with Pad(axis=)."
            )
        lengths[i] = found[axis]
    longest = -(-int(lengths.max()) // multiple) * multiple
    dtype = np.result_type(*{arrays[i].dtype for i in real}) if real else np.dtype(np.int64)
    if dtype.kind in "biu" and np.array(value).astype(dtype) != value:
        raise ValueError(f"{field_name(path)} is {dtype}, which cannot hold the padding value {value}")
    batch = np.zeros((len(arrays), *shape[:axis], longest, *shape[axis + 1 :]), dtype)
    if value:
        batch[...] = value
    for i in real:
        start = longest - lengths[i] if left else 0
        batch[i][(*[slice(None)] * axis, slice(start, start + lengths[i]))] = arrays[i]
    return batch, lengths


def common_kind(values: Sequence[Any], path: Path) -> str:
    if len(set(map(type, values))) > 1:
        _require_same(
            values, path, kind_of, lambda v: "is None" if v is None else f"is of type {type(v).__name__}"
        )
    return kind_of(values[0])


def fields_of(values: Sequence[Any], path: Path) -> dict[Any, Sequence[Any]]:
    """Each field's values, from mappings or sequences that must all have the same fields."""
    if isinstance(values[0], Mapping):
        _require_same(values, path, methodcaller("keys"), lambda v: f"has keys {list(v)}")
        fields: dict[Any, Sequence[Any]] = {key: [value[key] for value in values] for key in values[0]}
        if "rate" in fields and ("audio" in fields or "features" in fields):
            _require_one_rate(fields["rate"])
        return fields
    _require_same(values, path, len, lambda v: f"has {len(v)} items")
    return dict(enumerate(zip(*values, strict=True)))


def _require_one_rate(rates: Sequence[Any]) -> None:
    for i, rate in enumerate(rates if all(isinstance(rate, (int, np.integer)) for rate in rates) else ()):
        if rate != rates[0] and min(rate, rates[0]) >= _LOWEST_SAMPLE_RATE:
            problem = f"sample 0 is at {rates[0]} Hz, sample {i} at {rate} Hz"
            fix = "Resample them with audio.Load(rate=)."
            raise CollateError(f"cannot batch clips of different sample rates: {problem}", 0, i, fix)


def stack(values: Sequence[Any], path: Path, keyword: str = "collate") -> NDArray[Any]:
    context = active.context
    if context and (ready := context.stacked(values)) is not None:
        return ready
    arrays = [value if type(value) is np.ndarray else as_numpy(value) for value in values]
    require_one_shape([array.shape for array in arrays], path, keyword)
    if arrays[0].dtype.hasobject:
        return np.stack(arrays)
    return np.array(arrays)  # several times faster than np.stack on small arrays


def require_one_shape(shapes: list[tuple[int, ...]], path: Path, keyword: str) -> None:
    """`keyword` is the argument that takes a collate function, for the advice."""
    if len(distinct := set(shapes)) == 1:
        return
    first, fix = shapes[0], "Give them one shape first, by resizing or cropping."
    other = next(i for i, shape in enumerate(shapes) if shape != first)
    if all(len(shape) == len(first) for shape in distinct):
        axis, *more = [axis for axis in range(len(first)) if any(s[axis] != first[axis] for s in distinct)]
        if not more and axis == len(first) - 1:
            fix = f"Only the last axis differs. To pad it, pass {keyword}=headrace.Pad()."
        elif not more:
            choice = f"{{{path[-1]!r}: {axis}}}" if path else axis
            fix = f"Only axis {axis} differs. To pad it, pass {keyword}=headrace.Pad(axis={choice})."
    problem = (
        f"cannot stack {field_name(path)}: sample 0 has shape {first}, sample {other} has {shapes[other]}"
    )
    raise CollateError(problem, 0, other, fix)


def _require_same(
    values: Sequence[Any], path: Path, trait: Callable[[Any], Any], fact: Callable[[Any], str]
) -> None:
    expected = trait(values[0])
    for i, found in enumerate(map(trait, values)):
        if found != expected:
            problem = (
                f"cannot stack {field_name(path)}: sample 0 {fact(values[0])}, sample {i} {fact(values[i])}"
            )
            raise CollateError(problem, 0, i, "Give every sample one structure, or collate them yourself.")


def holds_numbers(items: list[Any]) -> bool:
    """Whether a list is a rectangular array of numbers in all but type."""
    if items and all(isinstance(item, list) for item in items):
        return len(set(map(len, items))) == 1 and all(map(holds_numbers, items))
    return all(issubclass(kind, _NUMBERS) for kind in set(map(type, items)))


def _nests_numbers(items: list[Any]) -> bool:
    return all(
        _nests_numbers(item) if isinstance(item, list) else isinstance(item, _NUMBERS) for item in items
    )
