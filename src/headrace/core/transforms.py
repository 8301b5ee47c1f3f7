"""torchvision's v2 transforms, which hand a NumPy array back untouched and say nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from headrace.core.context import current
from headrace.core.nest import map_leaves
from headrace.core.tensors import is_tensor

_TAKE_ARRAYS = "ToImage", "ToPILImage", "ToTensor", "Lambda"


def ignores_arrays(fn: Any) -> bool:
    """Whether it is such a transform, or a composition that starts with one."""
    fn = getattr(fn, "func", fn)  # functools.partial
    kinds = [(kind.__module__, kind.__name__) for kind in type(fn).__mro__]
    if not any(module.startswith(("torch.", "torchvision.")) for module, _ in kinds):
        return False
    steps = list(getattr(fn, "transforms", ()) or getattr(fn, "children", tuple)())
    if steps:
        return ignores_arrays(steps[0])
    names = [name for module, name in kinds if module.startswith("torchvision.transforms.v2")]
    return bool(names) and not any(name in _TAKE_ARRAYS for name in names)


class OnTensors:
    """Such a transform as a map, which refuses a sample that it would leave as it is."""

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self._transform = transform

    def __call__(self, sample: Any) -> Any:
        usable: list[bool] = []
        map_leaves(lambda _, leaf: usable.append(is_tensor(leaf) or hasattr(leaf, "getbands")), sample)
        if not any(usable):
            raise current().fatal(
                TypeError(
                    f"torchvision's {type(self._transform).__name__} acts only on tensors and Pillow images, "
                    "and this sample has none. Put it among vision.Load's ops, or after v2.ToImage()."
                )
            )
        return self._transform(sample)
