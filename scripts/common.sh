# Sourced by the other scripts. It moves to the project's root.
# shellcheck shell=bash
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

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

# Sets $python to an interpreter with pytest, safetensors and PyPI's NumPy: the user's own, if it
# has them.
# shellcheck disable=SC2034
need_numpy() {
  python=python3
  python3 -c 'import numpy, os, pytest, safetensors; os.stat(numpy.__path__[0] + ".libs")' 2>/dev/null && return
  need_python_packages numpy pytest safetensors
  python=$PWD/build/venv/bin/python
}

has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }
