"""A drop-in for `torch.utils.data.DataLoader`."""

from headrace.torch.accelerate import prepare
from headrace.torch.loader import DataLoader

__all__ = ["DataLoader", "prepare"]
