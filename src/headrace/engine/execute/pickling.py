"""Pickling between the processes: code goes out, and samples and exceptions come back."""

from __future__ import annotations

import contextlib
import io
import marshal
import pickle
import sys
import traceback
from collections.abc import Callable
from functools import cache, lru_cache
from os.path import realpath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from headrace.core.sizes import MiB
from headrace.core.tensors import framework_of, from_array, is_numeric, to_array
from headrace.engine.execute.large_arrays import by_file
from headrace.engine.schedule.task import Fault

# A block's offset in the shared file, and an array's start within it, shape and dtype.
Location = tuple[int, int, tuple[int, ...], str]


class WorkerTraceback(Exception):
    """The cause of an exception from a worker process: its traceback there, as text."""


def _can_be_imported(package: str) -> bool:
    """Whether another interpreter would find it. A module loaded from a path is known only to this one."""
    return package != "__main__" and _is_found(package, getattr(sys.modules.get(package), "__file__", None))


@cache
def _is_found(package: str, file: str | None) -> bool:
    spec = next(filter(None, (finder.find_spec(package, None) for finder in sys.meta_path)), None)
    is_another = spec and spec.has_location and file and realpath(spec.origin or "") != realpath(file)
    return spec is not None and not is_another


def _has_no_address(code: Any) -> bool:
    """Whether another interpreter could not find this class or function by its name."""
    return "<locals>" in code.__qualname__ or not _can_be_imported(str(code.__module__).partition(".")[0])


def is_sent_by_name(owner: ModuleType | type) -> bool:
    if isinstance(owner, type):
        return not _has_no_address(owner)
    return _can_be_imported(owner.__name__.partition(".")[0])


class _CodePickler(cloudpickle.Pickler):
    def __init__(
        self, file: io.BytesIO, large: list[pickle.PickleBuffer] | None, known: dict[int, type]
    ) -> None:
        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            if large is None or buffer.raw().nbytes < MiB:
                return True
            large.append(buffer)
            return False

        super().__init__(file, pickle.HIGHEST_PROTOCOL, is_inline)  # type: ignore[no-untyped-call]
        self._known, self._shares = known, large is not None
        self.classes: dict[int, type] = {}
        self.modules: dict[str, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle would drop its file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if id(value) in self._known:
            return _class_of_parent, (id(value),)
        if isinstance(value, np.ndarray):
            return by_file(value) if self._shares else NotImplemented
        if self._shares and type(value).__module__ == "torch" and _is_plain_tensor(value):
            return sys.modules["torch"].from_numpy, (value.numpy(),)
        if type(value) is _CACHING and _has_no_address(value):
            return _caching, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, (type, FunctionType)) and _has_no_address(value):
            module = sys.modules.get(value.__module__)
            if module and value.__module__ != "__main__" and "<locals>" not in value.__qualname__:
                cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]
            if isinstance(value, type):
                self.classes[id(value)] = value
        elif isinstance(value, (type, FunctionType, BuiltinFunctionType)) and value.__module__:
            self.modules[value.__module__] = None
        elif isinstance(value, ModuleType) and is_sent_by_name(value):
            self.modules[value.__name__] = None
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


_CACHING = type(_is_found)


def _caching(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _is_plain_tensor(value: Any) -> bool:
    with contextlib.suppress(Exception):
        return type(value).__name__ == "Tensor" and value.numpy().nbytes >= MiB
    return False


def dump_code(
    value: Any, large: list[pickle.PickleBuffer] | None = None, known: dict[int, type] | None = None
) -> tuple[bytes, list[str]]:
    """For a fresh interpreter, which has none of the script's definitions. With the modules that it needs.

    Large buffers are left out and put in `large`. `known` are the classes that the receiver has been sent.
    """
    file = io.BytesIO()
    pickler: Any = _CodePickler(file, large, known or {})
    pickler.dump(value)
    if pickler.classes:
        pickler.dump(dict(pickler.classes))
        if known is not None:
            known.update(pickler.classes)
    return file.getvalue(), list(pickler.modules)


def can_dump(value: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(dump_code(value, []))
    return False


# In a child: the parent's `id` of each class that came by value.
_parents_ids: dict[type, int] = {}


def _class_of_parent(number: int) -> type:
    return next(kind for kind, own in reversed(_parents_ids.items()) if own == number)


def load_code(data: bytes, buffers: list[memoryview] | None = None) -> Any:
    file = io.BytesIO(data)
    unpickler = pickle.Unpickler(file, buffers=buffers)
    value = unpickler.load()
    if file.tell() < len(data):
        _parents_ids.update({kind: number for number, kind in unpickler.load().items()})
    return value


class _ResultPickler(cloudpickle.Pickler):
    def __init__(
        self, file: io.BytesIO, share: Callable[[NDArray[Any]], Location | None], forked: bool
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)  # type: ignore[no-untyped-call]
        self._share = share
        self._forked = forked

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray:
            if not is_numeric(value):
                return NotImplemented
            if not value.flags.c_contiguous:
                axes = np.argsort(np.negative(value.strides), kind="stable")
                if (stored := value.transpose(axes)).flags.c_contiguous:  # such as channels last
                    return np.transpose, (stored, np.argsort(axes).tolist())
            if location := self._share(value):
                return _shared_array, location
            return np.ndarray, (
                value.shape,
                value.dtype.str,
                bytearray(value.tobytes()),
            )  # quicker than its own
        if isinstance(value, type):
            # By value it would arrive as a look-alike, which `except` and `isinstance` do not match.
            if number := id(value) if self._forked and _has_no_address(value) else _parents_ids.get(value):
                return _parents_class, (number, value.__name__)
        elif kind.__module__ in ("torch", "paddle") and (array := to_array(value)) is not None:
            return from_array, (framework_of(kind), array)
        return super().reducer_override(value)  # type: ignore[no-untyped-call]


def dump_result(value: Any, share: Callable[[NDArray[Any]], Location | None], forked: bool) -> bytes:
    """`share` may put an array in shared memory, and say where."""
    file = io.BytesIO()
    pickler: Any = _ResultPickler(file, share, forked)
    pickler.dump(value)
    return file.getvalue()


def can_return(value: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(dump_result(value, lambda array: (0, 0, (), ""), forked=False))
    return False


def load_result(data: bytes, blocks: dict[int, NDArray[Any]]) -> Any:
    """`blocks` are the arrays that the child was given, by offset."""
    return _ResultUnpickler(data, blocks).load() if blocks else pickle.loads(data)


class _ResultUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, blocks: dict[int, NDArray[Any]]) -> None:
        super().__init__(io.BytesIO(data))
        self._blocks = blocks

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == "_shared_array":
            blocks = self._blocks
            return lambda offset, start, shape, dtype: np.ndarray(shape, dtype, blocks[offset], start)
        return super().find_class(module, name)


def _shared_array(*location: Any) -> None:
    raise pickle.UnpicklingError("only load_result can find an array in shared memory")


_found_classes: dict[tuple[int, str], type] = {}


def _parents_class(number: int, name: str) -> type:
    pending: list[type] = [] if (number, name) in _found_classes else [object]
    seen: set[int] = set()
    while pending:
        kind = pending.pop()
        if id(kind) == number and kind.__name__ == name:
            _found_classes[number, name] = kind
            break
        if id(kind) not in seen:
            seen.add(id(kind))
            pending += type.__subclasses__(kind)
    if (number, name) not in _found_classes:
        raise pickle.UnpicklingError(f"the class {name} exists only in the worker process")
    return _found_classes[number, name]


def _dump_error(error: BaseException, forked: bool) -> tuple[bytes, str]:
    """The exception in the best form that can be pickled, and its traceback."""
    text = "".join(traceback.format_exception(error)).rstrip()
    kind = type(error)
    # Pickle calls the class with `args`, which is wrong for most that define their own __init__.
    built_in = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    arguments = built_in.__reduce__(error)[1]  # type: ignore[call-arg]
    forms: Any = (kind, built_in, arguments, vars(error)), (kind, built_in, (str(error),), {})
    for form in forms:
        with contextlib.suppress(Exception):
            return dump_result(form, lambda _: None, forked), text
    return b"", text


def _load_error(data: bytes, text: str) -> BaseException:
    try:
        kind, built_in, arguments, attributes = load_result(data, {})
        error: BaseException = built_in.__new__(kind, *arguments)
        built_in.__init__(error, *arguments)
        vars(error).update(attributes)
        str(error)
    except Exception:
        error = RuntimeError(f"{text.splitlines()[-1]} (its type could not leave the worker process)")
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return error


def dump_fault(fault: Fault | None, forked: bool) -> tuple[bytes, str, str, bool] | None:
    if fault and isinstance(fault.error, MemoryError):  # its frames hold what filled the memory
        traceback.clear_frames(fault.error.__traceback__)
    return (*_dump_error(fault.error, forked), fault.stage, fault.fatal) if fault else None


def load_fault(dumped: tuple[bytes, str, str, bool] | None) -> Fault | None:
    return dumped and Fault(_load_error(*dumped[:2]), *dumped[2:])
