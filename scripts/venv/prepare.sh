#!/usr/bin/env bash
# Prints the path of a Python environment with the tools for one purpose, which it makes if need be.
# PURPOSE.in names the packages, and versions.txt pins them and all that they depend on.
#
#   scripts/venv/prepare.sh lint|test|interop|browser|wheel
set -euo pipefail
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")

packages=$here/${1:-}.in
if [[ ! -f $packages ]]; then
  echo 'usage: scripts/venv/prepare.sh lint|test|interop|browser|wheel' >&2
  exit 1
fi

venv=${XDG_CACHE_HOME:-$HOME/.cache}/doppio/$1-venv
wanted=$(python3 --version && cat "$packages" "$here/versions.txt")
mkdir -p "$(dirname "$venv")"
exec 9>"$venv.lock" && flock 9 # Tests run side by side.
if [[ ! -f $venv/versions || $(<"$venv/versions") != "$wanted" ]]; then
  python3 -m venv --clear "$venv" >&2
  "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$packages" \
    --constraint "$here/versions.txt" >&2
  echo "$wanted" >"$venv/versions"
fi
echo "$venv"
