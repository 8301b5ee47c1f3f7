"""A sample as bytes: a JSON outline, and then its arrays. Reading one runs no code from it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from headrace.cache.disk_store import ALIGNMENT
from headrace.cache.url_secrets import NO_SECRETS, Secrets
from headrace.core.nest import field_name
from headrace.core.tensors import framework_of, from_array, to_array

_IN_JSON = (int, float, bool, type(None))
_FRAMEWORKS = ("paddle", "torch", "jax")
_SEQUENCES: dict[str, Callable[[Any], Any]] = {"list": list, "tuple": tuple}
_parse = json.JSONDecoder().raw_decode


def encode(sample: Any, extra: Any, secrets: Secrets) -> list[Any]:
    """Buffers to write in turn. `extra` is JSON. In the outline, every list starts with its value's kind."""
    buffers: list[Any] = []
    end = 0

    def stored(kind: str, array: Any) -> list[Any]:
        nonlocal end
        start, data = end, np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        if array.dtype.kind in "SU":
            secrets.refuse_in(array.reshape(-1).tolist())
        buffers.extend([data, bytes(-len(data) % ALIGNMENT)])
        end += len(data) + len(buffers[-1])
        return [kind, start, array.dtype.str, array.shape]

    def outline(value: Any, path: tuple[Any, ...]) -> Any:
        kind = type(value)
        if kind is str:
            return secrets.hide(value)
        if kind in _IN_JSON:
            return value
        if kind is dict:
            return ["dict", *(outline(part, (*path, key)) for key in value for part in (key, value[key]))]
        if kind in (list, tuple):
            return [kind.__name__, *(outline(part, (*path, i)) for i, part in enumerate(value))]
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSUmM":
            return stored("array" if kind is np.ndarray else "scalar", np.asarray(value))
        if kind is bytes:
            secrets.refuse_in([value])
            return stored("bytes", np.frombuffer(value, np.uint8))
        if isinstance(value, PurePath):
            return ["path", secrets.hide(str(value))]
        if (array := to_array(value)) is not None:
            return stored(framework_of(kind) or "", array)
        advice = (
            "a dict" if isinstance(value, Mapping) else "an array, a number, a string, or a nest of those"
        )
        raise TypeError(f".cache() cannot store the {kind.__name__} in {field_name(path)}: make it {advice}")

    text = json.dumps([outline(sample, ()), extra], separators=(",", ":")).encode()
    text += b" " * (-(len(text) + 4) % ALIGNMENT)
    return [len(text).to_bytes(4, "little") + text, *buffers]


def decode(
    payload: memoryview, secrets: Secrets = NO_SECRETS, lent_field: str | None = None
) -> tuple[Any, Any]:
    """The sample and the extra. Arrays are copies, except a read-only view in a dict's `lent_field`."""
    start = 4 + int.from_bytes(payload[:4], "little")
    outline, extra = _parse(str(payload[4:start], "ascii"))[0]
    return _value(outline, payload[start:], secrets, lent_field, False), extra


def _value(outline: Any, data: memoryview, secrets: Secrets, lent_field: str | None, lent: bool) -> Any:
    if type(outline) is not list:
        return outline
    kind = outline[0]
    if kind == "array":
        # NumPy refuses to make objects from a buffer.
        array = np.frombuffer(data, outline[2], math.prod(outline[3]), outline[1]).reshape(outline[3])
        return array if lent else array.copy()
    parts = outline[1:]
    if kind == "dict":
        fields = {}
        for key, part in zip(parts[::2], parts[1::2], strict=True):
            key = key if type(key) is str else _value(key, data, secrets, None, False)
            fields[key] = _value(part, data, secrets, None, key == lent_field) if type(part) is list else part
        return fields
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_value(part, data, secrets, None, False) for part in parts)
    if kind == "path":
        return Path(secrets.reveal(parts[0]))
    if kind == "text":
        return secrets.reveal(outline)
    array = _value(["array", *parts], data, secrets, None, True)
    if kind in _FRAMEWORKS:
        return from_array(kind, array.copy())
    return array.tobytes() if kind == "bytes" else array[()]
