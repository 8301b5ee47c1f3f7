"""What `hr.device` needs of Paddle."""

from headrace.paddle.device.measuring import measure
from headrace.paddle.device.programs import declared_batch_size
from headrace.paddle.device.runtime import Runtime
from headrace.paddle.device.tracing import trace

__all__ = ["Runtime", "declared_batch_size", "measure", "trace"]
