"""The ranks of a `DistributedDataParallel`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.nn.parallel import DistributedDataParallel

from headrace.device.train import ranks

_SHARDING = ("torch.distributed.fsdp", "torch.distributed._composable")
_EMBEDDINGS = (torch.nn.Embedding, torch.nn.EmbeddingBag)


def ranks_of(model: Any, optimizer: Any) -> Ranks | None:
    if not (dist.is_available() and dist.is_initialized()):
        return None
    wrapper = ranks.only_wrapper(model.modules(), DistributedDataParallel, _SHARDING)
    if any(ranks.comes_from(kind, ("torch.distributed",)) for kind in set(map(type, model.parameters()))):
        raise ValueError("Step cannot run a model whose parameters are sharded over ranks")
    return None if wrapper is None else Ranks(wrapper, optimizer)


class Ranks(ranks.Ranks):
    def __init__(self, wrapper: Any, optimizer: Any) -> None:
        self._wrapper, self._optimizer, self._group = wrapper, optimizer, wrapper.process_group
        super().__init__(dist.get_process_group_ranks(self._group), dist.get_rank(self._group))
        self._board = torch.empty(ranks.BOARD, dtype=torch.float64, device=wrapper.device)

    def _obstacle(self) -> str | None:
        wrapper = self._wrapper
        if wrapper._delay_all_reduce_params:
            return "delay_all_reduce_named_params, which communicates in every backward pass. Leave it out."
        if wrapper.static_graph:
            return "static_graph=True, which communicates in the first backward pass. Leave it out."
        if wrapper.mixed_precision is not None:
            return "the wrapper's mixed_precision. Give Step precision= instead."
        if wrapper._get_ddp_logging_data().get("comm_hook") or hasattr(wrapper, "buffer_hook"):
            return "a communication hook: Step exchanges the gradients itself, and would never call it."
        if wrapper._join_config.enable:
            return "join(). Give every rank as many steps, with the weight 0 for a batch of padding."
        if any(hasattr(parameter, "_in_backward_optimizers") for parameter in wrapper.parameters()):
            return "an optimizer that runs in the backward pass, which cannot be retried."
        for layer in wrapper.modules():
            if isinstance(layer, torch.nn.SyncBatchNorm) and layer.training:
                return ranks.SYNC_BATCH_NORM
            if isinstance(layer, _EMBEDDINGS) and layer.sparse and layer.weight.requires_grad:
                return ranks.SPARSE
        return ranks.optimizer_obstacle(self._optimizer, "torch.distributed")

    def start(self) -> None:
        # After one plain step, the next forward pass would agree on new buckets, even under `no_sync`.
        self._wrapper.reducer._rebuild_buckets()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """The reducer is never armed, so a backward pass that fails leaves nothing in it."""
        wrapper = self._wrapper
        # `no_sync` alone still broadcasts the buffers in its first forward pass.
        was_due, wrapper.require_forward_param_sync = wrapper.require_forward_param_sync, False
        try:
            with wrapper.no_sync():
                yield
        finally:
            wrapper.require_forward_param_sync = was_due

    def parameters(self) -> dict[str, Any]:
        named, ignored = self._wrapper.module.named_parameters(), self._wrapper.parameters_to_ignore
        return {name: p for name, p in named if p.requires_grad and name not in ignored}

    def buffers(self) -> list[Any]:
        named, ignored = self._wrapper.module.named_buffers(), self._wrapper.parameters_to_ignore
        if not self._wrapper.broadcast_buffers:
            return []
        return [buffer for name, buffer in named if name not in ignored and _can_be_written(buffer)]

    def gradient(self, parameter: Any) -> Any:
        gradient = parameter.grad
        if gradient is not None and (gradient.layout, gradient.dtype) != (torch.strided, parameter.dtype):
            raise ranks.odd_gradient(parameter)
        return gradient

    def set_gradient(self, parameter: Any, gradient: Any) -> None:
        parameter.grad = gradient

    def place(self, tensor: Any) -> str:
        return str(tensor.device)

    def zeros(self, count: int, like: Any) -> Any:
        return torch.zeros(count, dtype=like.dtype, device=like.device)

    def view(self, flat: Any, start: int, like: Any) -> Any:
        # Fused optimisers need a gradient to be laid out as its parameter is, such as channels last.
        layout = like if like.is_contiguous() else torch.empty_like(like, device="meta")
        return flat.as_strided(like.shape, layout.stride(), start)

    def copy(self, source: Any, target: Any) -> None:
        target.detach().copy_(source.detach())

    def all_reduce(self, flats: list[Any], factor: float) -> None:
        for work in [dist.all_reduce(flat.mul_(factor), group=self._group, async_op=True) for flat in flats]:
            work.wait()

    def broadcast(self, flat: Any) -> None:
        dist.broadcast(flat.view(torch.uint8), self.members[0], group=self._group)

    def _add_up(self, figures: NDArray[np.float64]) -> NDArray[np.float64]:
        board = self._board[: figures.size].copy_(torch.from_numpy(figures))
        dist.all_reduce(board, group=self._group)
        return np.array(board.cpu().numpy())


def _can_be_written(buffer: Any) -> bool:
    """An expanded buffer cannot, so it is a constant."""
    return buffer.layout == torch.strided and (buffer.is_contiguous() or 0 not in buffer.stride())
