"""What `Step` needs of a framework's data-parallel wrapper. Its own `device` package supplies it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

BOARD = 4096
"""How many figures the ranks can add up at once. Room for them is taken early, while there is some."""


class Ranks(ABC):
    """A wrapper's process group. Only `start`, `add_up`, `all_reduce` and `broadcast` wait for others."""

    def __init__(self, members: list[int], index: int) -> None:
        self.members = members  # as the launcher numbers them
        self.index = index

    def add_up(self, figures: NDArray[Any]) -> NDArray[np.float64]:
        flat = figures.astype(np.float64).ravel()
        sums = [self._add_up(flat[start : start + BOARD]) for start in range(0, flat.size, BOARD)]
        return np.concatenate(sums).reshape(figures.shape)

    def check(self, trained: list[Any]) -> None:
        """Raises ValueError for what would hang, or let the ranks drift apart."""
        if obstacle := self._obstacle():
            raise ValueError(f"Step cannot train across ranks with {obstacle}")
        shared = set(map(id, self.parameters().values()))
        if own := [parameter for parameter in trained if id(parameter) not in shared and _learns(parameter)]:
            raise ValueError(
                f"the optimizer trains a parameter of shape {tuple(own[0].shape)} that the data-parallel "
                "wrapper does not share among the ranks. Make it a part of the wrapped model."
            )

    def start(self) -> None:  # noqa: B027
        """Do the communication that the wrapper has put off until its next forward pass."""

    def buffers(self) -> list[Any]:
        """Those that the wrapper keeps equal to the first rank's."""
        return []

    def broadcast(self, flat: Any) -> None:
        raise NotImplementedError

    @abstractmethod
    def alone(self) -> AbstractContextManager[Any]:
        """Forward and backward passes in which the wrapper does not communicate."""

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """Those that the ranks share, and that take gradients now."""

    @abstractmethod
    def gradient(self, parameter: Any) -> Any:
        """None if it has none. Raises ValueError for one that does not fit in a bucket."""

    @abstractmethod
    def set_gradient(self, parameter: Any, gradient: Any) -> None:
        """Without a copy. None frees it."""

    @abstractmethod
    def place(self, tensor: Any) -> str: ...

    @abstractmethod
    def zeros(self, count: int, like: Any) -> Any: ...

    @abstractmethod
    def view(self, flat: Any, start: int, like: Any) -> Any: ...

    @abstractmethod
    def copy(self, source: Any, target: Any) -> None: ...

    @abstractmethod
    def all_reduce(self, flats: list[Any], factor: float) -> None:
        """In place, each becomes the sum over the ranks of itself times that rank's `factor`."""

    @abstractmethod
    def _add_up(self, figures: NDArray[np.float64]) -> NDArray[np.float64]: ...

    @abstractmethod
    def _obstacle(self) -> str | None: ...


SYNC_BATCH_NORM = (
    "SyncBatchNorm: it waits for the other ranks in every micro-batch, and they may have fewer. "
    "Freeze it, or use plain batch norm or group norm."
)
SPARSE = "a sparse embedding: it exchanges only dense gradients. Make it with sparse=False."


def _learns(parameter: Any) -> bool:
    return bool(getattr(parameter, "requires_grad", True))  # a Paddle runtime lists no frozen ones


def only_wrapper(layers: Iterable[Any], kind: type, sharding: tuple[str, ...]) -> Any:
    """The model's data-parallel wrapper, or None. `sharding` names the packages of other parallelisms."""
    layers = list(layers)
    for layer_type in dict.fromkeys(map(type, layers)):
        if comes_from(layer_type, sharding):
            raise ValueError(
                f"Step cannot run a {layer_type.__name__}: it communicates during forward and backward, so "
                f"one rank cannot retry alone. Only {kind.__name__} is supported."
            )
    wrappers = [layer for layer in layers if isinstance(layer, kind)]
    if len(wrappers) > 1:
        raise ValueError(f"the model has {len(wrappers)} {kind.__name__} wrappers. Use one, around them all.")
    return wrappers[0] if wrappers else None


def comes_from(kind: type, packages: tuple[str, ...]) -> bool:
    return any(base.__module__.startswith(packages) for base in kind.__mro__)


def optimizer_obstacle(optimizer: Any, package: str) -> str | None:
    if comes_from(type(optimizer), (package,)):
        return f"{type(optimizer).__name__}, which communicates in its update. Use a plain optimizer."
    return None


def odd_gradient(parameter: Any) -> ValueError:
    return ValueError(
        "Step exchanges only dense gradients of their parameter's type, which a parameter of shape "
        f"{tuple(parameter.shape)} did not get. Use no sparse or master gradients."
    )
