"""A drop-in for `torch.utils.data.DataLoader`."""

# ruff: noqa: E402
from torch import __version__ as _version

from headrace.core import versions as _versions

_versions.check("torch", _version)  # before the imports that another version may break

from headrace.torch.accelerate import prepare
from headrace.torch.loader import DataLoader

__all__ = ["DataLoader", "prepare"]
