"""The ranks of a `paddle.DataParallel`."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import paddle
import paddle.distributed as dist
from numpy.typing import NDArray

from headrace.device.train import ranks

_SHARDING = ("paddle.distributed.fleet.meta_parallel", "paddle.distributed.fleet.layers")


def ranks_of(model: Any, optimizer: Any) -> Ranks | None:
    if dist.get_world_size() < 2:
        return None
    wrapper = ranks.only_wrapper(model.sublayers(include_self=True), paddle.DataParallel, _SHARDING)
    if any(parameter.is_dist() for parameter in model.parameters()):
        raise ValueError("Step cannot run a model whose parameters are sharded over ranks")
    return None if wrapper is None or wrapper._strategy.nranks < 2 else Ranks(wrapper, optimizer)


class Ranks(ranks.Ranks):
    def __init__(self, wrapper: Any, optimizer: Any) -> None:
        self._wrapper, self._optimizer, self._group = wrapper, optimizer, wrapper.group
        super().__init__(list(self._group.ranks), self._group.rank)
        self._board = paddle.zeros([ranks.BOARD], "float64")

    def _obstacle(self) -> str | None:
        for layer in self._wrapper.sublayers():
            if isinstance(layer, paddle.nn.SyncBatchNorm) and layer.training:
                return ranks.SYNC_BATCH_NORM
            # Under `no_sync`, the reducer's hook ends the process when it meets a sparse gradient.
            if isinstance(layer, paddle.nn.Embedding) and layer._sparse and not layer.weight.stop_gradient:
                return ranks.SPARSE
        if any(hasattr(parameter, "main_grad") for parameter in self._wrapper.parameters()):
            return "gradients that are kept in main_grad. Give Step precision= instead."
        return ranks.optimizer_obstacle(self._optimizer, "paddle.distributed")

    def alone(self) -> AbstractContextManager[Any]:
        """The reducer is never armed, so a backward pass that fails leaves nothing in it."""
        return self._wrapper.no_sync()  # type: ignore[no-any-return]

    def parameters(self) -> dict[str, Any]:
        named = self._wrapper.named_parameters()
        return {name: p for name, p in named if not (p.stop_gradient or getattr(p, "no_sync", False))}

    def gradient(self, parameter: Any) -> Any:
        gradient = parameter._grad_ivar()
        if gradient is not None and not (gradient.is_dense() and gradient.dtype == parameter.dtype):
            raise ranks.odd_gradient(parameter)
        return gradient

    def set_gradient(self, parameter: Any, gradient: Any) -> None:
        if gradient is None:
            parameter.clear_gradient(False)
        else:
            parameter._copy_gradient_from(gradient)

    def place(self, tensor: Any) -> str:
        return str(tensor.place)

    def zeros(self, count: int, like: Any) -> Any:
        return paddle.zeros([count], like.dtype)

    def view(self, flat: Any, start: int, like: Any) -> Any:
        view = flat._slice(start, start + math.prod(like.shape))
        view.get_tensor()._set_dims(like.shape)
        return view

    def copy(self, source: Any, target: Any) -> None:
        with paddle.no_grad():
            paddle.assign(source.contiguous(), target)

    def all_reduce(self, flats: list[Any], factor: float) -> None:
        with paddle.no_grad():
            for flat in flats:
                dist.all_reduce(flat.scale_(factor), group=self._group)

    def _add_up(self, figures: NDArray[np.float64]) -> NDArray[np.float64]:
        board = self._board._slice(0, figures.size)
        board.set_value(figures)
        dist.all_reduce(board, group=self._group)
        return np.array(board.numpy())
