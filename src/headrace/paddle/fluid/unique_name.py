"""The counters behind names such as `fc_0.w_0`."""

from paddle.utils.unique_name import generate, guard, switch

from headrace.paddle.fluid.names import refuse_others

__all__ = ["generate", "guard", "switch"]

refuse_others(__name__)
