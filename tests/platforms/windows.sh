#!/usr/bin/env bash
# Windows on x86-64, under Wine. Arguments replace the list of tests.
source "$(dirname "$0")/common.sh"
work=$PWD/.venv-windows
site=$work/python/Lib/site-packages

install_programs wine wine64 gcc-mingw-w64-x86-64 iproute2
install_python win-64
# NumPy 1's integers have 32 bits on Windows, which is the harder case. Wine 8 cannot load recent Rust wheels.
install_wheels wheels "$site" "--platform win_amd64" $(requirements) 'numpy<2' typer==0.16.1 colorama \
  pytest pytest-timeout hypothesis==6.130.0 tifffile pycocotools pyarrow==24 httpx protobuf opt_einsum==3.3.0 networkx safetensors==0.4.2 \
  filelock fsspec jinja2 sympy setuptools soundfile soxr
install_wheels frameworks "$site" "--platform win_amd64 --no-deps" paddlepaddle==3.3.1 torch==2.4.1
install_headrace "$site" x86_64-w64-mingw32-gcc "$work/python/include" --library-dirs "$work/python/libs" --libraries python3
find "$site/headrace" -name '*.abi3.so' -execdir mv {} _native.pyd \;

# It may fetch nothing, and reach nothing but loopback.
export WINEPREFIX=$work/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" WINEPATH="Z:$work/python/Library/bin" LC_ALL=C.UTF-8
python() {
  unshare --map-root-user --net sh -c 'ip link set lo up; wine "$@"; status=$?; wineserver --kill; exit $status' \
    sh "$work/python/python.exe" "$@" </dev/null 2> >(cat >&2) | cat
}

if [ $# = 0 ]; then
  compare_batches python
  set -- tests/platforms tests/plan tests/engine tests/cache
fi
HEADRACE_TEST_EMULATOR=wine python -m pytest --timeout 600 -o faulthandler_timeout=0 "$@"
