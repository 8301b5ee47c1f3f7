"""A parameter's name, initialiser, learning rate and regulariser, whose keywords have not changed."""

from paddle import ParamAttr

from headrace.paddle.fluid.names import refuse_others

__all__ = ["ParamAttr"]

refuse_others(__name__)
