"""The two calls at which headrace enters a dataset's code: Pillow's `convert`, and a composition's.

Outside the dataset of a loader that asks for it, each does only what it did before.
"""

from __future__ import annotations

import functools
import io
import sys
import threading
from collections.abc import Callable
from typing import Any

from PIL import ImageFile, JpegImagePlugin

from headrace.vision.transforms.names import PADDLE, TORCHVISION, V2
from headrace.vision.transforms.runs import is_composition

# The key in an opened JPEG's `__dict__` of its bytes, once its decoding has been put off.
DATA = "_headrace_data"


class Visitor:
    """Each method is given the original call, ready to be made."""

    def convert(self, file: ImageFile.ImageFile, original: Callable[[], Any]) -> Any:
        return original()

    def compose(self, composition: Any, value: Any, original: Callable[[], Any]) -> Any:
        return original()


class _Active(threading.local):
    visitor: Visitor | None = None


active = _Active()
_lock = threading.Lock()


def install() -> None:
    for library in (TORCHVISION, V2, PADDLE):
        if kind := getattr(sys.modules.get(library), "Compose", None):
            _wrap(kind, "__call__", _compose)
    _wrap(ImageFile.ImageFile, "convert", _convert)
    _wrap(JpegImagePlugin.JpegImageFile, "load", _load)


def _wrap(kind: type, name: str, hook: Callable[..., Any]) -> None:
    with _lock:
        if getattr(original := getattr(kind, name), "_headrace_hook", None) is hook:
            return

        @functools.wraps(original)
        def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
            return hook(functools.partial(original, self, *arguments, **keywords))

        method._headrace_hook = hook  # type: ignore[attr-defined]
        setattr(kind, name, method)


def _compose(call: functools.partial[Any]) -> Any:
    if active.visitor and not call.keywords and is_composition(call.args[0]):
        return active.visitor.compose(call.args[0], call.args[1] if len(call.args) == 2 else None, call)
    return call()


def _convert(call: functools.partial[Any]) -> Any:
    if active.visitor and (call.args[1:], call.keywords) in ((("RGB",), {}), ((), {"mode": "RGB"})):
        return active.visitor.convert(call.args[0], call)
    return call()


def _load(call: functools.partial[Any]) -> Any:
    """`convert` would have loaded it, so it has to work even after its file has been closed."""
    if data := vars(call.args[0]).pop(DATA, None):
        call.args[0].fp = io.BytesIO(data)
    return call()
