import gc

import pytest
from device.kits import Kit


@pytest.fixture(params=["paddle", "torch"])
def kit(request):
    return Kit(request.param)


@pytest.fixture(scope="module")
def quick_collections():
    """Retries and measurements collect garbage, which is slow among two frameworks' modules."""
    for kit in map(Kit, ("paddle", "torch")):
        kit.optimizer(kit.mlp())  # torch imports much for its first one
    gc.freeze()
    yield
    gc.unfreeze()
