# Sourced by the scripts that run another platform's Python. Each keeps what it sets up in $work.
set -euo pipefail
unset PYTHONDONTWRITEBYTECODE # compiling is slow under emulation
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
host="${HOST_PYTHON:-$PWD/.venv/bin/python}"
if [ -z "${HEADRACE_TEST_DATA:-}" ] && [ -d ../shared/data ]; then
  export HEADRACE_TEST_DATA="$PWD/../shared/data"
fi

# Debian's packages, if one is missing.
install_programs() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local sudo
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update --quiet --quiet
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --quiet --no-install-recommends "$@" >/dev/null
}

install_python() {
  [ -d "$work/python" ] && return
  command -v micromamba >/dev/null || { echo "Install micromamba, which fetches Python for $1." >&2; exit 1; }
  micromamba create --yes --quiet --platform "$1" --prefix "$work/python" --channel conda-forge python=3.11
}

requirements() {
  "$host" -c 'import importlib.metadata as m; print(*(r for r in m.requires("headrace") if ";" not in r))'
}

# Takes a name for the set, the folder, pip's options, and the packages.
install_wheels() {
  local stamp=$work/$1-installed folder=$2 options=$3
  shift 3
  [ "$(cat "$stamp" 2>/dev/null)" = "$*" ] && return
  "$host" -m pip install --quiet --upgrade --no-warn-conflicts --target "$folder" --python-version 3.11 --only-binary :all: $options "$@"
  echo "$*" >"$stamp"
}

# headrace itself, with its C built by that cross compiler. The other arguments are build_ext's.
install_headrace() {
  local folder=$1 compiler=$2 headers=$3
  shift 3
  rm -rf "$folder/headrace"
  CC="$compiler" LDSHARED="$compiler -shared" CFLAGS="-I$headers" \
    "$host" setup.py --quiet build_py --build-lib "$work/built" build_ext --build-lib "$work/built" --build-temp "$work/objects" "$@"
  cp -a "$work/built/headrace" "$folder"
}

# Fails unless the batches of the Python that is given equal this one's.
compare_batches() {
  rm -rf "$work/files"
  "$host" tests/platforms/batches.py "$work/files" write
  "$host" tests/platforms/batches.py "$work/files" >"$work/expected"
  "$@" tests/platforms/batches.py "$work/files" | tr -d '\r' | diff "$work/expected" -
  echo "The batches equal this machine's: $(wc -l <"$work/expected") digests."
}
