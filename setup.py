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


def extension(folder: str, *used: str) -> Extension:
    """It also gets the C of the folders that it uses, but for their Python faces."""
    sources = [path for other in used for path in glob(f"src/headrace/{other}/*.c") if "module.c" not in path]
    return Extension(
        f"headrace.{folder.replace('/', '.')}._native",
        sources=sorted(glob(f"src/headrace/{folder}/*.c") + sources),
        depends=[path for each in (folder, *used) for path in glob(f"src/headrace/{each}/*.h")],
        extra_compile_args=FLAGS,
        optional=True,
    )


KERNELS, ENTROPY = "vision/render/kernels", "vision/decode/entropy"
setup(
    ext_modules=[
        *map(extension, (KERNELS, ENTROPY, "cache/mapping")),
        extension("vision/native", KERNELS, ENTROPY),
    ]
)
