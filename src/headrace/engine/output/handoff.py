"""How arrays reach one framework and device. The frameworks' own parts subclass `Handoff`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from headrace.core.remainder import Arrays, Computed
from headrace.engine.memory.pins import Pinner


class Handoff(ABC):
    # Whether copies run in the background, so that starting one early hides it.
    overlaps = False
    # Set if they do so only from pinned memory.
    pinner: Pinner | None = None
    arrays = Arrays()
    # Whether NumPy's scalars become tensors too.
    scalars = True

    @abstractmethod
    def owns(self, tensor: Any) -> bool:
        """Whether the tensor is this framework's."""

    @abstractmethod
    def wrap(self, array: NDArray[Any]) -> Any:
        """A tensor over the array's own memory, where the framework allows that."""

    @abstractmethod
    def send(self, tensor: Any) -> Any:
        """Start the tensor on its way to the device, if there is one."""

    def fence(self, tensors: list[Any]) -> Callable[[], object]:
        """A function that returns once the tensors just sent are ready for use."""
        return lambda: None

    def for_pass(self, ranks: int, batch_size: int) -> Handoff:
        """The one for an epoch on that many ranks. `batch_size` is 0 if the plan does not tell it."""
        return self

    def fitted(self, batch: Any) -> Any:
        """With as many rows as the devices need."""
        return batch

    def send_source(self, tensor: Any) -> Any:
        """As `send`, for what a field is computed from."""
        return self.send(tensor)

    def send_operand(self, tensor: Any) -> Any:
        return self.send(tensor)

    def compute(self, field: Computed) -> Any:
        """Its inputs have arrived."""
        return field.result(self.arrays)
