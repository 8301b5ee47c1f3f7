"""Paddle 1.x's `paddle.fluid`, as far as an ordinary classifier needs it, over today's static graph."""

from paddle import CPUPlace, CUDAPinnedPlace, CUDAPlace, is_compiled_with_cuda
from paddle.base.framework import Program, Variable
from paddle.static import Scope, cpu_places, cuda_places, global_scope, scope_guard

from headrace.paddle.fluid import initializer, io, layers, optimizer, regularizer, unique_name
from headrace.paddle.fluid.data_feeder import DataFeeder
from headrace.paddle.fluid.executor import Executor
from headrace.paddle.fluid.framework import (
    default_main_program,
    default_startup_program,
    name_scope,
    program_guard,
)
from headrace.paddle.fluid.input import data
from headrace.paddle.fluid.names import refuse_others
from headrace.paddle.fluid.param_attr import ParamAttr

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "DataFeeder",
    "Executor",
    "ParamAttr",
    "Program",
    "Scope",
    "Variable",
    "cpu_places",
    "cuda_places",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "initializer",
    "io",
    "is_compiled_with_cuda",
    "layers",
    "name_scope",
    "optimizer",
    "program_guard",
    "regularizer",
    "scope_guard",
    "unique_name",
]

refuse_others(__name__)
