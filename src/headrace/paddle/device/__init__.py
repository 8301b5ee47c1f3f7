"""What `hr.device` needs of Paddle."""

# ruff: noqa: E402
import paddle

from headrace.core import versions

versions.require("Paddle", paddle.__version__, "hr.device")

from headrace.paddle.device.measuring import measure
from headrace.paddle.device.programs import batch_size_of, declared_precision, is_of_old_ir
from headrace.paddle.device.runtime import Runtime
from headrace.paddle.device.tracing import trace

__all__ = ["Runtime", "batch_size_of", "declared_precision", "is_of_old_ir", "measure", "trace"]
