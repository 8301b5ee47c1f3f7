"""Keeps a loader's budget through Accelerate, whose `prepare` rebuilds it as a plain DataLoader."""

from __future__ import annotations

import weakref
from typing import Any

from headrace.torch.loader import DataLoader, TorchDriver

_OPTIONS = "memory", "on_error", "max_failures", "sample_timeout", "fuse"


def prepare(accelerator: Any, *objects: Any, **options: Any) -> Any:
    """`accelerator.prepare(*objects)`, with each headrace DataLoader still running on headrace."""
    result = accelerator.prepare(*objects, **options)
    for given, prepared in zip(objects, [result] if len(objects) == 1 else result, strict=True):
        if isinstance(given, DataLoader) and prepared is not given:
            prepared.base_dataloader = _adopt(prepared.base_dataloader, given)
            # Accelerate reads one batch ahead, and keeps the state from before that.
            prepared.dl_state_dict = prepared.base_dataloader.state_dict()
            TorchDriver.of(given).successor = weakref.ref(prepared)
    return result


def _adopt(plain: Any, given: DataLoader) -> Any:
    """Accelerate's sharded loader, with the options, the budget and the statistics of the given one."""
    loader: Any = DataLoader.__new__(DataLoader)
    vars(loader).update(vars(plain), **{name: getattr(given, name) for name in _OPTIONS})
    # The given loader closes the resources when it goes.
    vars(loader).update(
        {"_given": given, TorchDriver.KEY: TorchDriver(loader, TorchDriver.of(given).resources)}
    )
    return loader
