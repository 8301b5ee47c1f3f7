"""What `hr.device` needs of torch."""

from headrace.torch.device.runtime import Runtime
from headrace.torch.device.tracing import measure, trace

__all__ = ["Runtime", "measure", "trace"]
