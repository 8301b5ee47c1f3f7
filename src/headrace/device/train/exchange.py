"""One step's gradients, summed over the ranks."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from headrace.device.train.ranks import Ranks

_BUCKET_BYTES = 25 << 20
_ALIGNMENT = 64  # elements; a GPU's vectorised kernels want whole lines


class Offer(NamedTuple):
    """What a rank brings to the exchange."""

    weight: float = 0  # of the batch
    loss: float = 0
    gradient_weight: float = 0  # of all the batches since the last update
    layout: float = 0  # a checksum of the names, shapes and types that it will send
    missing: float = 0  # how many of its parameters got no gradient
    clips: float = 0  # whether it clips or unscales, which may fail too


class Exchange:
    """`pack` takes all the memory and does not communicate. `run` communicates, and takes none.

    So a rank that runs out can still say so, before the others have begun to wait for its gradients.
    """

    def __init__(self, ranks: Ranks, clips: bool) -> None:
        self._ranks, self._clips = ranks, clips
        self._parameters: list[Any] = []
        self._is_used: list[bool] = []
        self._gradients: list[Any] = []
        self._buffers: list[tuple[Any, list[tuple[Any, Any]]]] = []
        self.offer = Offer()
        self.loss: Any = None

    def report(self, loss: Any, weight: float) -> None:
        """The batch's loss, which is shared even if no gradients are."""
        self.loss = loss * 1.0  # to write to: loss_fn may have kept its own
        self.offer = self.offer._replace(weight=weight, loss=loss.item())

    def average_loss(self, offers: list[Offer]) -> Any:
        if total := sum(offer.weight for offer in offers):
            self.loss.fill_(sum(offer.loss * (offer.weight / total) for offer in offers if offer.weight))
        return self.loss

    def pack(self, weight: float) -> None:
        ranks = self._ranks
        trained, buffers = ranks.parameters(), ranks.buffers()
        self._parameters = list(trained.values())
        self._is_used = [ranks.gradient(parameter) is not None for parameter in self._parameters]
        try:
            for bucket in self._buckets(self._parameters):
                self._gradients.append(self._gather_gradients(bucket))
            for bucket in self._buckets(buffers):
                flat, pairs = self._flat_for(bucket)
                for buffer, view in pairs:
                    ranks.copy(buffer, view)
                self._buffers.append((flat, pairs))
        except Exception:
            self.release()
            raise
        layout = repr(
            [(name, tuple(t.shape), t.dtype) for name, t in (*trained.items(), *enumerate(buffers))]
        )
        missing = self._is_used.count(False)
        self.offer = self.offer._replace(
            gradient_weight=weight, layout=zlib.crc32(layout.encode()), missing=missing, clips=self._clips
        )

    def run(self, offers: list[Offer]) -> bool:
        """Whether any rank had a gradient. Every rank has the same offers, and so takes the same turns."""
        ranks = self._ranks
        if total := sum(offer.gradient_weight for offer in offers):
            ranks.all_reduce(self._gradients, self.offer.gradient_weight / total)
            if all(offer.missing for offer in offers):
                self._drop_unused()
        for flat, pairs in self._buffers:
            ranks.broadcast(flat)
            for buffer, view in pairs if ranks.index else ():
                ranks.copy(view, buffer)
        self.release()
        return total > 0

    def release(self) -> None:
        self._gradients, self._buffers = [], []

    def _drop_unused(self) -> None:
        """A gradient of zero is not the same as none: momentum and weight decay would act on it."""
        users = self._ranks.add_up(np.array(self._is_used))
        for parameter, count in zip(self._parameters, users, strict=True):
            if not count:
                self._ranks.set_gradient(parameter, None)

    def _gather_gradients(self, bucket: list[Any]) -> Any:
        """Gradients move into the bucket and stay there, so that their first copies can be freed."""
        ranks = self._ranks
        if len(bucket) == 1 and bucket[0].is_contiguous():
            gradient = ranks.gradient(bucket[0])
            if gradient is not None and gradient.is_contiguous():
                return gradient
        flat, pairs = self._flat_for(bucket)
        for parameter, view in pairs:
            if (gradient := ranks.gradient(parameter)) is not None:
                ranks.copy(gradient, view)
            ranks.set_gradient(parameter, view)
        return flat

    def _flat_for(self, bucket: list[Any]) -> tuple[Any, list[tuple[Any, Any]]]:
        """Zeros, and each tensor's place in them. Nothing pads the end: others may send a lone gradient."""
        starts, end = [], 0
        for tensor in bucket:
            starts.append(end + -end % _ALIGNMENT)
            end = starts[-1] + math.prod(tensor.shape)
        flat = self._ranks.zeros(end, bucket[0])
        return flat, [(t, self._ranks.view(flat, start, t)) for t, start in zip(bucket, starts, strict=True)]

    def _buckets(self, tensors: list[Any]) -> Iterator[list[Any]]:
        kinds: dict[Any, list[Any]] = {}
        for tensor in tensors:
            if math.prod(tensor.shape):
                kinds.setdefault((self._ranks.place(tensor), tensor.dtype), []).append(tensor)
        for kind in kinds.values():
            bucket: list[Any] = []
            filled = 0
            for tensor in kind:
                size = math.prod(tensor.shape) * tensor.element_size()
                if bucket and filled + size > _BUCKET_BYTES:
                    yield bucket
                    bucket, filled = [], 0
                bucket.append(tensor)
                filled += size
            yield bucket
