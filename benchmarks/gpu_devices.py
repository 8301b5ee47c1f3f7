"""A framework on its GPU or, to try the same code out, on the CPU."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any


def why_unusable(framework: str, on_gpu: bool) -> str:
    """Empty if it is usable."""
    if not importlib.util.find_spec(framework):
        return f"{framework} is not installed"
    if not on_gpu:
        return ""
    library = importlib.import_module(framework)
    if framework == "jax":
        has_gpu = library.default_backend() == "gpu"
    else:
        has_gpu = allocator_of(framework).device_count() > 0
    return "" if has_gpu else f"{framework} {library.__version__} sees no GPU"


def allocator_of(framework: str) -> Any:
    library = importlib.import_module(framework)
    return library.cuda if framework == "torch" else library.device.cuda


def use_device(framework: str, on_gpu: bool) -> None:
    """Paddle makes its tensors there from now on. Torch's are `moved`."""
    if framework == "paddle":
        importlib.import_module("paddle").set_device("gpu:0" if on_gpu else "cpu")


def moved(framework: str, value: Any, on_gpu: bool) -> Any:
    """A model, a tensor, or a dict or tuple of tensors."""
    if framework != "torch" or not on_gpu:
        return value
    if isinstance(value, dict):
        return {key: tensor.cuda() for key, tensor in value.items()}
    return tuple(tensor.cuda() for tensor in value) if isinstance(value, tuple) else value.cuda()


def finish_work(framework: str, on_gpu: bool) -> None:
    if on_gpu:
        library = importlib.import_module(framework)
        (library.cuda if framework == "torch" else library.device).synchronize()
