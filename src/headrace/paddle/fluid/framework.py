"""Programs and their guards."""

from paddle.base import framework
from paddle.base.framework import Parameter, Program, Variable

from headrace.paddle.fluid.mode import static
from headrace.paddle.fluid.names import refuse_others

__all__ = [
    "Parameter",
    "Program",
    "Variable",
    "default_main_program",
    "default_startup_program",
    "name_scope",
    "program_guard",
]

default_main_program = static(framework.default_main_program)
default_startup_program = static(framework.default_startup_program)
name_scope = static(framework.name_scope)
program_guard = static(framework.program_guard)

refuse_others(__name__)
