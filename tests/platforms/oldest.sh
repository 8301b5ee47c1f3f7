#!/usr/bin/env bash
# Runs the suites on the oldest versions that docs/versions.md declares, and on Paddle 2.6 and 3.2.
#
#   oldest.sh                          all of it
#   oldest.sh paddle-3.2               one environment
#   oldest.sh oldest tests/ops -x      one environment, with these arguments for pytest
set -euo pipefail
cd "$(dirname "$0")/../.."

BASE=.venv-oldest
# conda-forge has torch for the CPU alone, where PyPI's brings several gigabytes of CUDA.
FROM_CONDA=(python=3.10 pip 'pytorch=2.4.*=cpu_generic*' 'torchvision=0.19.*=cpu*' 'numpy=1.24')
# With LLVM's OpenMP beside Paddle 3.2's, every fork hangs.
FROM_CONDA+=('_openmp_mutex=*=*_gnu')
FRAMEWORKS=(paddlepaddle==3.0.0 jax==0.4.35 jaxlib==0.4.35 'torch==2.4.*')
FOR_TESTS=(
  accelerate dill==0.3.8 hypothesis imagecodecs lightning multiprocess==0.70.16 nvidia-ml-py opencv-python-headless
  pandas pycocotools 'pytest>=9' pytest-timeout scipy tifffile timm transformers==4.46.3 webdataset
)
# No release of it admits the oldest fsspec and the oldest pyarrow together.
WITHOUT_DEPENDENCIES=(datasets==4.0.0)

PADDLE_LOADERS=(tests/dropin tests/frameworks)
PADDLE=("${PADDLE_LOADERS[@]}" tests/device tests/ops/test_paddle.py tests/fluid)
# What has no part of Paddle in it runs only once.
NOT_TORCH=(-k 'not torch and not jax and not lightning and not accelerate and (paddle or not test_fusing)')

# Each "name>=version" of the dependencies and of the extras that need no server, as "name==version".
floors() {
  sed -n -e '/^dependencies = \[/,/^\]/p' -e '/^audio = /p' -e '/^parquet = /p' -e '/^plot = /p' -e '/^remote = /p' \
    pyproject.toml | grep -o '[a-z0-9-]*>=[0-9.]*' | sed 's/>=/==/'
}

is_installed() { [ "$(cat "$1/installed" 2>/dev/null)" = "$2" ]; }

set_up_base() {
  local wanted
  wanted=$(echo "${FROM_CONDA[@]}" "${FRAMEWORKS[@]}" "${FOR_TESTS[@]}" "${WITHOUT_DEPENDENCIES[@]}" $(floors))
  if ! is_installed $BASE "$wanted"; then
    command -v micromamba >/dev/null || { echo "Install micromamba, to fetch Python 3.10 and torch." >&2; exit 1; }
    rm -rf $BASE
    micromamba create --yes --quiet --prefix "$PWD/$BASE" --channel conda-forge "${FROM_CONDA[@]}"
    $BASE/bin/python -m pip install --quiet --only-binary :all: $(floors) "${FRAMEWORKS[@]}" "${FOR_TESTS[@]}"
    $BASE/bin/python -m pip install --quiet --no-deps "${WITHOUT_DEPENDENCIES[@]}"
    echo "$wanted" >$BASE/installed
  fi
  # Each time, since the C may have changed.
  $BASE/bin/python -m pip install --quiet --no-deps --no-build-isolation --editable .
  $BASE/bin/python -m compileall -q src
}

# Another Paddle over the same packages.
set_up_paddle() {
  if ! is_installed ".venv-$1" "$2"; then
    $BASE/bin/python -m venv --clear --system-site-packages --without-pip ".venv-$1"
    ".venv-$1/bin/python" -m pip install --quiet "paddlepaddle==$2"
    echo "$2" >".venv-$1/installed"
  fi
}

run() {
  local name=$1 suites
  shift
  case $name in
    oldest) suites=(tests/{engine,plan,vision,sources,cache} "${PADDLE_LOADERS[@]}" tests/{device,ops,fluid}) ;;
    paddle-2.6) set_up_paddle "$name" 2.6.2; suites=("${PADDLE_LOADERS[@]}" "${NOT_TORCH[@]}") ;;
    paddle-3.2) set_up_paddle "$name" 3.2.2; suites=("${PADDLE[@]}" "${NOT_TORCH[@]}") ;;
    *) echo "There is no environment '$name'. Choose from: ${ALL[*]}" >&2; exit 2 ;;
  esac
  [ $# -gt 0 ] || set -- tests/test_versions.py "${suites[@]}"
  echo "== $name"
  ".venv-$name/bin/python" -m pytest --quiet -rfEs "$@" || failed+=" $name"
}

ALL=(paddle-2.6 paddle-3.2 oldest)
failed=
set_up_base
if [ $# -gt 0 ]; then
  run "$@"
else
  for name in "${ALL[@]}"; do run "$name"; done
fi
[ -z "$failed" ] || { echo "Failed on:$failed" >&2; exit 1; }
