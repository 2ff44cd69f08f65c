# shellcheck shell=bash
# Sourced by quickstart.sh and tests/run.sh: installs what they need, and activates the one
# virtual environment that they share, .venv in the project (or $CLIP4CAP_VENV).

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${CLIP4CAP_VENV:-$project/.venv}

# need_debian_package PACKAGE CHECK...: install PACKAGE unless the command CHECK succeeds.
need_debian_package() {
  local package=$1 as_root=()
  shift
  "$@" &> /dev/null && return
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing $package" >&2
  if ! { command -v apt-get > /dev/null && "${as_root[@]}" apt-get update -qq \
    && "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends ca-certificates "$package" > /dev/null; }; then
    echo "error: $package is needed, and could not be installed from here. Install it with your" \
      "system's package manager (on Debian: apt-get install $package), then run this again." >&2
    exit 1
  fi
}

supported_python() {
  local python check='import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])'
  for python in python3 python3.12 python3.11; do
    "$python" -c "$check" 2> /dev/null && echo "$python" && return
  done
  echo "error: Python 3.11 or 3.12 is needed. Install one, for example with" \
    "\"uv python install 3.12\", then run this again." >&2
  exit 1
}

# install_project EXTRA: install the package, and the extra if one is named, unless that is done.
install_project() {
  local stamp=$venv/installed${1:+-$1} wanted python
  need_debian_package ffmpeg ffprobe -version
  if [[ ! -x $venv/bin/pip ]]; then
    command -v python3 > /dev/null || need_debian_package python3-venv false
    python=$(supported_python)
    need_debian_package "$python-venv" "$python" -c 'import ensurepip'
    "$python" -m venv "$venv"
  fi
  # shellcheck source=/dev/null
  source "$venv/bin/activate"
  wanted="$project $(cat "$project"/setup.{cfg,py} | cksum)"
  if [[ ! -e $stamp || $(< "$stamp") != "$wanted" ]]; then
    echo "Installing onmt-clip4cap into $venv; the first time takes some minutes" >&2
    pip install --quiet --editable "$project${1:+[$1]}"
    echo "$wanted" > "$stamp"
  fi
}
