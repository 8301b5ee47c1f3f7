"""The frameworks' allocators. A framework that the program has not imported stays that way."""

from __future__ import annotations

import importlib
import sys
from typing import Protocol, cast

FRAMEWORKS = ("paddle", "torch", "jax")


class NoEffect(Exception):
    """The message says why a limit does not hold."""


class Allocator(Protocol):
    def usage(self, gpu: int | None) -> dict[str, int]:
        """Those of "in_use" and "reserved" that the framework counts. A `gpu` of None is the host."""

    def flags(self) -> dict[str, str]: ...

    def limit(self, size: int) -> None:
        """Raises `NoEffect` if it does not hold."""


def allocator_of(framework: str | None) -> Allocator | None:
    if framework not in sys.modules:
        return None
    module = "device" if framework == "jax" else "device.allocator"
    return cast(Allocator, importlib.import_module(f"headrace.{framework}.{module}"))
