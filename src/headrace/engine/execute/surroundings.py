"""What a script has set up outside its own code, and a worker process needs too."""

from __future__ import annotations

import multiprocessing
import os
import sys
from typing import Any, NamedTuple

_SETTINGS = ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"), ("PIL.Image", "MAX_IMAGE_PIXELS")


class Surroundings(NamedTuple):
    folder: str
    path: list[str]
    arguments: list[str]
    variables: dict[str, str]
    key: bytes

    @classmethod
    def now(cls) -> Surroundings:
        key = bytes(multiprocessing.current_process().authkey)
        return cls(os.getcwd(), sys.path, sys.argv, dict(os.environ), key)

    def adopt(self) -> None:
        sys.path[:], sys.argv[:] = self.path, self.arguments
        os.chdir(self.folder)
        os.environ.update(self.variables)
        multiprocessing.current_process().authkey = self.key


def library_settings() -> list[tuple[Any, tuple[Any, ...]]]:
    """Calls that make the settings which change samples, for the libraries that are loaded."""
    modules = sys.modules
    calls: list[tuple[Any, tuple[Any, ...]]] = [
        (setattr, (modules[module], name, getattr(modules[module], name)))
        for module, name in _SETTINGS
        if hasattr(modules.get(module), name)
    ]
    for kind, (opener, accepts) in dict(getattr(modules.get("PIL.Image"), "OPEN", {})).items():
        if not opener.__module__.startswith("PIL."):
            calls.append((modules["PIL.Image"].register_open, (kind, opener, accepts)))
    if (backend := getattr(modules.get("paddle.vision"), "get_image_backend", lambda: "pil")()) != "pil":
        calls.append((modules["paddle.vision"].set_image_backend, (backend,)))
    for name in ("torch", "paddle"):
        dtype = getattr(modules.get(name), "get_default_dtype", lambda: "float32")()
        if "float32" not in str(dtype):
            calls.append((modules[name].set_default_dtype, (dtype,)))
    return calls
