import pytest

from headrace.vision.native.many import NativeLoad
from headrace.vision.render import kernels
from headrace.vision.render.kernels import fallback, fallback_masks


@pytest.fixture(params=["native", "fallback"])
def either_kernels(request, monkeypatch):
    if request.param == "fallback":
        monkeypatch.setattr(NativeLoad, "is_available", False)
        for module, names in (
            (fallback, ("run", "mix_pairs")),
            (fallback_masks, ("draw_polygon", "move_labels")),
        ):
            for name in names:
                monkeypatch.setattr(kernels, name, getattr(module, name))
