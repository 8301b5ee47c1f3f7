"""`Pad`: collation for fields of unequal length."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace.collate.box_fields import has_boxes, sort_fields, undeclared, without_declaration
from headrace.collate.default import collate, common_kind, fields_of, is_array, pad, pad_per_box
from headrace.core.errors import one_of, whole_number
from headrace.core.nest import Path, leaves, map_leaves
from headrace.core.protocols import Stage
from headrace.core.tensors import framework_of, from_array, is_numeric


class Pad(Stage):
    """Pads arrays, tensors and lists of numbers to the longest in the batch, and adds their lengths.

    Tuples (x, y) become (x, y, x_lengths, y_lengths), and dicts gain "<field>_lengths". Scalars and
    strings get no lengths, and with `lengths=False` nothing does. `side` is "right" or "left".
    It, `axis` and `value` may be mappings by a field's key or position; a mapping of axes pads only
    the fields that it names. The padded length is a multiple of `multiple`. Without such a mapping,
    boxes and their fields are padded at the end of axis 0: labels with -1, the rest with 0.
    """

    is_built_in = True

    def __init__(
        self,
        axis: int | Mapping[Any, int] = -1,
        value: float | Mapping[Any, float] = 0,
        multiple: int = 1,
        *,
        side: str | Mapping[Any, str] = "right",
        lengths: bool = True,
    ) -> None:
        for number in axis.values() if isinstance(axis, Mapping) else [axis]:
            whole_number("axis", number, -64)
        for name in side.values() if isinstance(side, Mapping) else [side]:
            one_of("side", name, ("right", "left"))
        self._side = side
        self._lengths = lengths
        self._axis = axis
        self._value = value
        self._multiple = whole_number("multiple", multiple, 1)

    def __call__(self, samples: Sequence[Any]) -> Any:
        """The result has NumPy arrays or, if the samples have tensors, that framework's."""
        seen: set[Any] = set()
        batch, lengths = self._collate(samples, (), seen)
        for name, setting in (("axis", self._axis), ("value", self._value), ("side", self._side)):
            if isinstance(setting, Mapping) and (unknown := [key for key in setting if key not in seen]):
                raise ValueError(
                    f"Pad's {name} names {unknown[0]!r}, but the fields are {sorted(seen, key=str)}"
                )
        batch = (batch, lengths) if self._lengths and lengths is not None else batch
        framework = next(filter(None, (framework_of(type(leaf)) for leaf in leaves(samples[0]))), None)
        if framework is None:
            return batch
        return map_leaves(lambda _, leaf: from_array(framework, leaf) if is_numeric(leaf) else leaf, batch)

    def _collate(
        self, values: Sequence[Any], path: Path, seen: set[Any], per_box: bool = False
    ) -> tuple[Any, NDArray[Any] | None]:
        """The field, and its lengths if it is one that is padded."""
        if per_box:
            named = self._value if isinstance(self._value, Mapping) else {}
            return pad_per_box(values, path, _setting(named, path, None), self._multiple)
        if all(map(is_array, values)):
            if (axis := _setting(self._axis, path, None)) is None:
                return collate(values, path), None
            left = _setting(self._side, path, "right") == "left"
            return pad(values, path, int(axis), _setting(self._value, path, 0), self._multiple, left)
        kind = common_kind(values, path)
        if kind not in ("dict", "sequence") or (path and all(map(_is_list_of_text, values))):
            return collate(values, path) if kind == "array" else list(values), None
        with_boxes = kind == "dict" and all(map(has_boxes, values))
        fields = fields_of(list(map(without_declaration, values)) if with_boxes else values, path)
        seen.update(fields)
        rows = self._per_box(values, fields) if with_boxes and not isinstance(self._axis, Mapping) else ()
        results = {
            key: self._collate(field, (*path, key), seen, key in rows) for key, field in fields.items()
        }
        padded = {key: field for key, (field, _) in results.items()}
        lengths = {
            f"{key}_lengths": found
            for key, (_, found) in results.items()
            if self._lengths and found is not None
        }
        if kind == "sequence":
            return (*padded.values(), *lengths.values()), None
        if taken := lengths.keys() & padded.keys():
            raise ValueError(f"Pad would overwrite the field {min(taken)!r}: rename it or remove it")
        return padded | lengths, None

    def _per_box(self, samples: Sequence[Any], fields: Mapping[Any, Sequence[Any]]) -> set[Any]:
        declared, doubtful = sort_fields(samples)
        if doubtful := [name for name in doubtful if not self._is_alike_either_way(name, fields[name])]:
            raise undeclared(doubtful)
        return {"boxes", *declared}

    def _is_alike_either_way(self, name: Any, values: Sequence[Any]) -> bool:
        """Whether a field is padded the same if it is per-box and if it is not."""
        if not all(map(is_array, values)):
            return all(map(_is_list_of_text, values))
        is_first_axis = self._axis == 0 or all(np.ndim(value) == 1 for value in values)
        is_zero = isinstance(self._value, Mapping) or self._value == 0
        return is_first_axis and is_zero and _setting(self._side, (name,), "right") == "right"


def _setting(setting: Any, path: Path, default: Any) -> Any:
    if not isinstance(setting, Mapping):
        return setting
    return next((setting[key] for key in reversed(path) if key in setting), default)


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, (str, bytes)) for item in value)
