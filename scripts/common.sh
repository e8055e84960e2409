# Sourced by the other scripts. It moves to the project's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# shellcheck disable=SC2034
header_packages=(libhwy-dev libcli11-dev libfmt-dev nlohmann-json3-dev libfccp-dev libminizip-dev
  zlib1g-dev)

note() { printf '\n== %s\n' "$*" >&2; }

# Installs those of the Debian packages that are missing, as root or through sudo.
need_packages() {
  if ! command -v dpkg-query >/dev/null; then
    note "Not Debian or Ubuntu, so install the equivalents of these yourself: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "These packages are missing, and there is no sudo to install them: ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  note "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installs PyPI packages into build/venv.
need_python_packages() {
  need_packages python3 python3-venv ca-certificates
  [[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
  build/venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"
}

# Sets $python to an interpreter with PyPI's NumPy and the packages that are named: the user's own,
# if it has them.
need_numpy() {
  local has_packages='import importlib.metadata, numpy, os, sys
os.stat(numpy.__path__[0] + ".libs")
for name in sys.argv[1:]: importlib.metadata.version(name)'
  python=python3
  python3 -c "$has_packages" "$@" 2>/dev/null && return
  need_python_packages numpy "$@"
  python=$PWD/build/venv/bin/python
}

# Adds the Python package to a build that is configured, for the $python that will test it.
configure_python() {
  need_packages python3-dev
  need_numpy hypothesis ipykernel ml_dtypes nanobind pytest pytest-xdist safetensors scipy
  cmake build --log-level=NOTICE -DTRUEGEMM_PYTHON=ON \
    -DPython_EXECUTABLE="$("$python" -c 'import sys; print(sys.executable)')" \
    -Dnanobind_DIR="$("$python" -m nanobind --cmake_dir)" >/dev/null
}

# Sets $python to $TEST_PYTHON, or else to the interpreter that the Python package was built for. A
# build that was copied from another machine may name one that is not here, and then gets python3.
find_test_python() {
  python=$(sed -n 's/^Python_EXECUTABLE:[A-Z]*=//p' build/CMakeCache.txt 2>/dev/null || true)
  [[ -x $python ]] || python=python3
  python=${TEST_PYTHON:-$python}
}

# Prints the path of an nvcc that is new enough, if there is one.
find_nvcc() {
  local nvcc release
  for nvcc in "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" \
    "$PWD"/build/venv/lib/python3*/site-packages/nvidia/cu13/bin/nvcc; do
    [[ -x $nvcc ]] || continue
    release=$("$nvcc" --version | sed -n 's/.*release \([0-9]*\).*/\1/p')
    if ((release >= 13)); then
      echo "$nvcc"
      return
    fi
  done
}

need_nvcc() {
  [[ -z $(find_nvcc) ]] || return 0
  note "Installing NVIDIA's compiler into build/venv"
  # The version is 13.0, because a later compiler's PTX needs a later driver.
  need_python_packages 'cuda-toolkit[nvcc,cccl,cudart,crt,nvvm,nvtx]==13.0.*'
}

has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }

require_gpu() {
  has_gpu && return
  echo "The GPU tests were asked for, but nvidia-smi finds no GPU on this machine." >&2
  exit 1
}

# Runs a GoogleTest program as several processes, which share the cores. A failure in any of them
# is a failure of all. Each one's output is kept together.
run_in_shards() {
  local shards=$((4 * $(nproc)))
  # shellcheck disable=SC2016
  seq 0 $((shards - 1)) | GTEST_TOTAL_SHARDS=$shards xargs -P "$(nproc)" -I {} sh -c \
    'output=$(GTEST_SHARD_INDEX={} "$@" 2>&1); status=$?; echo "$output"; [ $status = 0 ]' sh "$@"
}
