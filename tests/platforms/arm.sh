#!/usr/bin/env bash
# Linux on 64-bit Arm, under QEMU. Arguments replace the list of test files.
source "$(dirname "$0")/common.sh"
work=$PWD/.venv-arm
site=$work/python/lib/python3.11/site-packages

install_programs qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross libstdc++6-arm64-cross
install_python linux-aarch64
platforms="--platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64"
install_wheels wheels "$site" "$platforms" $(requirements) pytest pytest-timeout hypothesis \
  tifffile imagecodecs pycocotools opencv-python-headless matplotlib pyarrow scipy filelock fsspec jinja2 networkx sympy
# pip would choose their dependencies for this machine, which include CUDA.
install_wheels torch "$site" "$platforms --no-deps" torch==2.9.1 torchvision==0.24.1 timm
install_headrace "$site" aarch64-linux-gnu-gcc "$work/python/include/python3.11"

# It is `sys.executable` too, so worker processes start through it.
python=$work/python/bin/emulated
cat >"$python" <<'END'
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -0 "$0" "$(dirname "$0")/python3.11" "$@"
END
chmod +x "$python"

if [ $# = 0 ]; then
  compare_batches "$python"
  # The one that is left out needs Paddle.
  set -- $(ls tests/vision/test_*.py tests/engine/test_*.py | grep -v test_from_transforms)
fi
# One process for each, since QEMU slows down with every thread that a process has had.
printf '%s\0' "$@" | HEADRACE_TEST_EMULATOR=qemu xargs -0 -n 1 -P "${JOBS:-2}" \
  "$python" -m pytest --quiet --tb=short -p no:cacheprovider --timeout 1800 -o faulthandler_timeout=0
