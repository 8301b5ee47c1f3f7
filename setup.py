"""Builds the optional C extensions. Everything else is in pyproject.toml."""

import sys
from glob import glob

from setuptools import Extension, setup

# Fused multiply-add would make the pixels depend on the processor.
FLAGS = (
    []
    if sys.platform == "win32"
    else ["-O3", "-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden"]
)

setup(
    ext_modules=[
        Extension(
            f"headrace.{name.replace('/', '.')}._native",
            sources=sorted(glob(f"src/headrace/{name}/*.c")),
            depends=glob(f"src/headrace/{name}/*.h"),
            extra_compile_args=FLAGS,
            optional=True,
        )
        for name in ("vision/render/kernels", "vision/decode/entropy", "cache/mapping")
    ]
)
