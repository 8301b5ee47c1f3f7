"""Batches as torch tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from headrace.core.remainder import Arrays
from headrace.engine.output.cuda import Gpu
from headrace.engine.output.handoff import Handoff


def handoff_to(device: Any) -> Handoff:
    if device is None:
        return _Plain(None)
    device = torch.device(device)
    if device.type != "cuda":
        return _Plain(device)
    if not torch.cuda.is_available():
        raise ValueError(f"device={str(device)!r} was asked for, but this torch sees no CUDA device")
    return _Cuda(torch.device("cuda", torch.cuda.current_device()) if device.index is None else device)


class _Arrays(Arrays):
    def floats(self, array: Any, axes: Sequence[int]) -> Any:
        return array.permute(*axes).to(torch.float32, memory_format=torch.contiguous_format)

    def where(self, condition: Any, chosen: Any, others: Any) -> Any:
        return torch.where(condition, chosen, others)

    def take(self, array: Any, indices: Any, axis: int) -> Any:
        return torch.index_select(array, axis, indices)


class _Plain(Handoff):
    arrays = _Arrays()

    def __init__(self, device: Any) -> None:
        self._device = device

    def owns(self, tensor: Any) -> bool:
        return isinstance(tensor, torch.Tensor)

    def wrap(self, array: NDArray[Any]) -> Any:
        return torch.from_numpy(array)

    def send(self, tensor: Any) -> Any:
        return tensor if self._device is None else tensor.to(self._device)


class _Cuda(_Plain):
    overlaps = True

    def __init__(self, device: Any) -> None:
        super().__init__(device)
        self._stream = torch.cuda.Stream(device)
        self.pinner = None if torch.version.hip else Gpu(device.index)

    def send(self, tensor: Any) -> Any:
        with torch.cuda.stream(self._stream):
            return tensor.to(self._device, non_blocking=True)

    def fence(self, tensors: list[Any]) -> Callable[[], object]:
        copied = self._stream.record_event()

        def wait() -> None:
            copied.synchronize()
            for tensor in tensors:
                # Otherwise the allocator could give its memory to a later copy while a step still reads it.
                tensor.record_stream(torch.cuda.current_stream(self._device))

        return wait
