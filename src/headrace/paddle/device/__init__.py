"""What `hr.device` needs of Paddle."""

from headrace.paddle.device.measuring import measure
from headrace.paddle.device.programs import batch_size_of, declared_precision, is_of_old_ir
from headrace.paddle.device.runtime import Runtime
from headrace.paddle.device.tracing import trace

__all__ = ["Runtime", "batch_size_of", "declared_precision", "is_of_old_ir", "measure", "trace"]
