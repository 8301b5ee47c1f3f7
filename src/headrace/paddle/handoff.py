"""Batches as Paddle tensors."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from headrace.core.remainder import Arrays, Computed
from headrace.engine.output.cuda import Gpu
from headrace.engine.output.handoff import Handoff
from headrace.paddle.tensors import from_array

# Paddle would take uint16 for bfloat16, and has almost no kernels for the other two.
_WIDER: dict[int, type] = {2: np.int32, 4: np.int64, 8: np.int64}
_POLL_SECONDS = 50e-6


def handoff_to(device: Any) -> Handoff:
    if not paddle.in_dynamic_mode():
        raise ValueError('a static graph is fed with NumPy arrays: leave to="paddle" out')
    # Every kind of place prints its name, the generic one that `tensor.place` gives included.
    name = "cpu" if device is None else str(device).removeprefix("Place(").removesuffix(")")
    kind, _, number = name.lower().partition(":")
    if kind not in ("gpu", "cuda", "dcu"):
        handoff = _Plain("cpu" if kind == "cpu" else name)
        handoff.send(handoff.wrap(np.zeros(1, np.float32)))  # a wrong name fails here, not in the epoch
        return handoff
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    gpu = int(number or (count and paddle.distributed.ParallelEnv().device_id))
    if not 0 <= gpu < count:
        raise ValueError(f"device={name!r} was asked for, but this Paddle sees {count} CUDA devices")
    return _Cuda(gpu)


class _Arrays(Arrays):
    def floats(self, array: Any, axes: Sequence[int]) -> Any:
        return array.astype("float32").transpose(list(axes)).contiguous()

    def where(self, condition: Any, chosen: Any, others: Any) -> Any:
        shape = paddle.broadcast_shape(chosen.shape, others.shape)
        # Left to broadcast them, older releases go through floats on the default device.
        return paddle.where(*(each.expand(shape) for each in (condition, chosen, others)))

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        return paddle.index_select(array, indices, axis)


class _Plain(Handoff):
    arrays = _Arrays()

    def __init__(self, device: str) -> None:
        self._device = device

    def owns(self, tensor: Any) -> bool:
        return isinstance(tensor, paddle.Tensor)

    def wrap(self, array: NDArray[Any]) -> Any:
        if array.dtype.kind == "u" and (wider := _WIDER.get(array.itemsize)):
            if array.size and array.max() > np.iinfo(np.int64).max:
                raise OverflowError(f"Paddle has no integer type that holds {array.max()}")
            array = array.astype(wider)
        return from_array(array)

    def send(self, tensor: Any) -> Any:
        if self._device == "cpu":
            return tensor
        return tensor.pin_memory() if self._device == "gpu_pinned" else tensor.to(self._device, blocking=True)

    def compute(self, field: Computed) -> Any:
        with paddle.amp.auto_cast(enable=False):
            return super().compute(field)


class _Cuda(_Plain):
    overlaps = True

    def __init__(self, gpu: int) -> None:
        super().__init__(f"gpu:{gpu}")
        self.pinner = self._gpu = Gpu(gpu)
        self._place = paddle.CUDAPlace(gpu)
        self._stream = paddle.device.Stream(self._place)

    def send(self, tensor: Any) -> Any:
        with self._gpu.made_current():  # `wait_stream` makes an event, on whichever device is current
            # The copy may be given memory that a step already queued on the main stream still reads.
            self._stream.wait_stream(paddle.device.current_stream(self._place))
            with paddle.device.stream_guard(self._stream):
                return tensor.cuda(self._gpu.number, blocking=False)

    def fence(self, tensors: list[Any]) -> Callable[[], object]:
        return self._wait

    def _wait(self) -> None:
        """`synchronize` may hold the GIL, which the stream's callback needs to let go of the source."""
        with self._gpu.made_current():
            while not self._stream.query():
                time.sleep(_POLL_SECONDS)
