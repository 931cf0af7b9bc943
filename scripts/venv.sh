#!/usr/bin/env bash
# Prints the path of a Python environment with the tools for one purpose, which it makes if need be.
#
#   scripts/venv.sh lint|test|interop|browser
set -euo pipefail

case ${1:-} in
  lint) packages=(mypy==2.5.0 ruff==0.17.8 numpy==2.4.6) ;;
  test) packages=(numpy onnx onnxruntime pyte tensorboard) ;;
  interop) packages=('opencv-python-headless>=4.8,<5') ;; # OpenCV 5 no longer reads Caffe's files.
  browser) packages=(playwright) ;;
  *) echo 'usage: scripts/venv.sh lint|test|interop|browser' >&2 && exit 1 ;;
esac

venv=${XDG_CACHE_HOME:-$HOME/.cache}/doppio/$1-venv
wanted="$(python3 --version): ${packages[*]}"
mkdir -p "$(dirname "$venv")"
exec 9>"$venv.lock" && flock 9 # Tests run side by side.
if [[ ! -f $venv/versions || $(<"$venv/versions") != "$wanted" ]]; then
  python3 -m venv --clear "$venv" >&2
  "$venv/bin/pip" install --quiet --disable-pip-version-check "${packages[@]}" >&2
  echo "$wanted" >"$venv/versions"
fi
echo "$venv"
