"""Batches as Paddle tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from headrace.engine.output.handoff import Handoff, pin_with
from headrace.paddle.tensors import from_array

# Paddle would take uint16 for bfloat16, and has almost no kernels for the other two.
_WIDER: dict[int, type] = {2: np.int32, 4: np.int64, 8: np.int64}


def handoff_to(device: Any) -> Handoff:
    if not paddle.in_dynamic_mode():
        raise ValueError('a static graph is fed with NumPy arrays: leave to="paddle" out')
    if device is None:
        return _Plain(None)
    place = paddle.device._convert_to_place(device) if isinstance(device, str) else device
    is_gpu = isinstance(place, paddle.CUDAPlace) or (hasattr(place, "is_gpu_place") and place.is_gpu_place())
    return _Cuda(place) if is_gpu else _Plain(place)


class _Plain(Handoff):
    def __init__(self, place: Any) -> None:
        on_cpu = isinstance(place, paddle.CPUPlace) or (
            hasattr(place, "is_cpu_place") and place.is_cpu_place()
        )
        self._place = None if on_cpu else place

    def owns(self, tensor: Any) -> bool:
        return isinstance(tensor, paddle.Tensor)

    def wrap(self, array: NDArray[Any]) -> Any:
        if array.dtype.kind == "u" and (wider := _WIDER.get(array.itemsize)):
            if array.size and array.max() > np.iinfo(np.int64).max:
                raise OverflowError(f"Paddle has no integer type that holds {array.max()}")
            array = array.astype(wider)
        return from_array(array)

    def send(self, tensor: Any) -> Any:
        return tensor if self._place is None else tensor._copy_to(self._place, True)


class _Cuda(_Plain):
    overlaps = True

    def __init__(self, place: Any) -> None:
        super().__init__(place)
        self._stream = paddle.device.Stream(place)
        # Older releases of Paddle have no such binding, and copy from pageable memory.
        self._cudart = getattr(paddle.base.libpaddle, "_cudart", None)
        self.pins = self._cudart is not None

    def pin(self, address: int, size: int) -> Callable[[], object]:
        return pin_with(self._cudart, address, size)

    def send(self, tensor: Any) -> Any:
        # The copy may be given memory that a step already queued on the main stream still reads.
        self._stream.wait_stream(paddle.device.current_stream(self._place))
        with paddle.device.stream_guard(self._stream):
            return tensor._copy_to(self._place, False)

    def fence(self, tensors: list[Any]) -> Callable[[], object]:
        copied = self._stream.record_event()
        return lambda: copied.synchronize()
