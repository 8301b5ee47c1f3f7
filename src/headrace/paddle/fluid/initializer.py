"""Paddle keeps the 1.x initialisers, with their keywords, as the bases of today's."""

from paddle.nn.initializer.assign import NumpyArrayInitializer
from paddle.nn.initializer.constant import ConstantInitializer
from paddle.nn.initializer.kaiming import MSRAInitializer
from paddle.nn.initializer.normal import NormalInitializer
from paddle.nn.initializer.uniform import UniformInitializer
from paddle.nn.initializer.xavier import XavierInitializer

from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "MSRA",
    "Constant",
    "ConstantInitializer",
    "MSRAInitializer",
    "Normal",
    "NormalInitializer",
    "NumpyArrayInitializer",
    "Uniform",
    "UniformInitializer",
    "Xavier",
    "XavierInitializer",
]

Constant = ConstantInitializer
MSRA = MSRAInitializer
Normal = NormalInitializer
Uniform = UniformInitializer
Xavier = XavierInitializer

refuse_others(__name__)
