"""Answers for the names that are not covered, and lends the covered ones to `paddle.fluid`."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import paddle

_OURS, _THEIRS = "headrace.paddle.fluid", "paddle.fluid"


def refuse_others(name: str) -> None:
    """Make a module say that it does not cover whatever it lacks."""

    def refuse(attribute: str) -> NoReturn:
        raise AttributeError(_not_covered(name, attribute))

    namespace = vars(sys.modules[name])
    namespace["__getattr__"] = refuse
    # `from module import missing` drops that message, but goes on to ask the finders if this is a package.
    namespace.setdefault("__path__", [])


def provide_as_paddle_fluid() -> None:
    for name, module in list(sys.modules.items()):
        if name == _OURS or name.startswith(f"{_OURS}."):
            sys.modules[name.replace(_OURS, _THEIRS)] = module
    paddle.fluid = sys.modules[_OURS]


def _not_covered(module: str, name: str) -> str:
    covered = ", ".join(vars(sys.modules[module]).get("__all__", ()))
    module = module.replace(_OURS, _THEIRS)
    return (
        f"{module}.{name} is not covered by headrace's layer for Paddle 1.x programs\n"
        f"  Of {module}, it has: {covered}.\n"
        "  Write this part with today's Paddle, or run the program on Paddle 1.8."
    )


class _LastFinder:
    """Asked only when every other finder has failed."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        module, _, missing = name.rpartition(".")
        if getattr(sys.modules.get(module), "__name__", "").startswith(_OURS):
            raise ImportError(_not_covered(module, missing), name=name)


sys.meta_path.append(_LastFinder())
