"""Paddle 1.x's `paddle.fluid`, as far as ordinary programs need it, over today's static graph."""

# ruff: noqa: E402
from paddle import __version__ as _version

from headrace.core import versions as _versions

_versions.require("Paddle", _version, "fluid")

from paddle import CPUPlace, CUDAPinnedPlace, CUDAPlace, is_compiled_with_cuda
from paddle.base.framework import Program, Variable
from paddle.static import Scope, cpu_places, cuda_places, global_scope, scope_guard

from headrace.paddle.fluid import (
    core,
    initializer,
    io,
    layers,
    nets,
    optimizer,
    regularizer,
    transpiler,
    unique_name,
)
from headrace.paddle.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from headrace.paddle.fluid.core import LoDTensor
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
from headrace.paddle.fluid.parallel_executor import ParallelExecutor
from headrace.paddle.fluid.param_attr import ParamAttr
from headrace.paddle.fluid.transpiler import memory_optimize, release_memory

__all__ = [
    "BuildStrategy",
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "CompiledProgram",
    "DataFeeder",
    "ExecutionStrategy",
    "Executor",
    "LoDTensor",
    "ParallelExecutor",
    "ParamAttr",
    "Program",
    "Scope",
    "Variable",
    "core",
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
    "memory_optimize",
    "name_scope",
    "nets",
    "optimizer",
    "program_guard",
    "regularizer",
    "release_memory",
    "scope_guard",
    "transpiler",
    "unique_name",
]

refuse_others(__name__)
