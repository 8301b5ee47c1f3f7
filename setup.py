"""Builds the optional C kernels. Everything else is in pyproject.toml."""

import sys

from setuptools import Extension, setup

KERNELS = "src/headrace/vision/kernels"

setup(
    ext_modules=[
        Extension(
            "headrace.vision.kernels._native",
            sources=[f"{KERNELS}/{name}.c" for name in ("module", "resample", "pixels")],
            depends=[f"{KERNELS}/kernels.h"],
            # Fused multiply-add would make the pixels depend on the processor.
            extra_compile_args=[]
            if sys.platform == "win32"
            else ["-O3", "-ffp-contract=off", "-fno-trapping-math"],
            optional=True,
        )
    ]
)
