"""The random state that decides a sampler's order, as JSON values."""

from __future__ import annotations

import base64
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np


def to_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_text(text: str) -> bytes:
    return base64.b64decode(text)


class OrderState(ABC):
    """Global generators, and the sampler's own generators and epoch numbers."""

    def __init__(self, sampler: Any) -> None:
        self.samplers: list[Any] = []
        pending = [sampler]
        while pending:
            sampler = pending.pop()
            if sampler is not None and not any(sampler is seen for seen in self.samplers):
                self.samplers.append(sampler)
                pending += [getattr(sampler, name, None) for name in ("sampler", "batch_sampler")]
        self._with_epochs = [
            sampler for sampler in self.samplers if type(getattr(sampler, "epoch", None)) is int
        ]

    @abstractmethod
    def save_framework(self) -> Any:
        """The state of the framework's global generator."""

    @abstractmethod
    def load_framework(self, state: Any) -> None: ...

    def save_own(self) -> dict[str, Any]:
        return {"epochs": [sampler.epoch for sampler in self._with_epochs]}

    def load_own(self, state: dict[str, Any]) -> None:
        for sampler, epoch in zip(self._with_epochs, state["epochs"], strict=False):
            sampler.epoch = epoch

    def save_global(self) -> dict[str, Any]:
        _, words, gauss = random.getstate()
        legacy: Any = np.random.get_state()
        return {
            "random": [to_text(np.array(words, "<u4").tobytes()), gauss],
            "numpy": [to_text(legacy[1].astype("<u4").tobytes()), *legacy[2:]]
            if isinstance(legacy, tuple)
            else None,
            "framework": self.save_framework(),
        }

    @contextmanager
    def borrowing(self, state: dict[str, Any]) -> Iterator[None]:
        """Run with the global generators as they once were, and then leave them as they are now."""
        now = {name: part for name, part in self.save_global().items() if name in state} if state else {}
        try:
            self._load_global(state)
            yield
        finally:
            self._load_global(now)

    def _load_global(self, state: dict[str, Any]) -> None:
        """Those that it has."""
        if "random" in state:
            words, gauss = state["random"]
            random.setstate((3, tuple(np.frombuffer(from_text(words), "<u4").tolist()), gauss))
        if state.get("numpy"):
            words, position, has_gauss, gauss = state["numpy"]
            np.random.set_state(
                ("MT19937", np.frombuffer(from_text(words), "<u4"), position, has_gauss, gauss)
            )
        if "framework" in state:
            self.load_framework(state["framework"])
