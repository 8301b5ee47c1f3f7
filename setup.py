"""Builds the optional C extensions. Everything else is in pyproject.toml."""

import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The stable ABI has had buffers since 3.11.
IS_STABLE = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
# Fused multiply-add would make the pixels depend on the processor. MSVC leaves it out by default.
FLAGS = ["-O3", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden"]
MSVC_FLAGS = ["/std:c11"]


class Build(build_ext):
    def build_extension(self, extension: Extension) -> None:
        extension.extra_compile_args = MSVC_FLAGS if self.compiler.compiler_type == "msvc" else FLAGS
        super().build_extension(extension)


def extension(folder: str, *used: str) -> Extension:
    """It also gets the C of the folders that it uses, but for their Python faces."""
    sources = [path for other in used for path in glob(f"src/headrace/{other}/*.c") if "module.c" not in path]
    return Extension(
        f"headrace.{folder.replace('/', '.')}._native",
        sources=sorted(glob(f"src/headrace/{folder}/*.c") + sources),
        depends=glob("src/headrace/**/*.h", recursive=True),
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_STABLE else [],
        py_limited_api=IS_STABLE,
        optional=True,
    )


KERNELS, ENTROPY = "vision/render/kernels", "vision/decode/entropy"
OF_POSIX = [] if sys.platform == "win32" else [extension("cache/mapping")]
setup(
    ext_modules=[
        extension(KERNELS),
        extension(ENTROPY),
        extension("vision/native", KERNELS, ENTROPY),
        *OF_POSIX,
    ],
    cmdclass={"build_ext": Build},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_STABLE else {},
)
