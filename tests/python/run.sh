#!/usr/bin/env bash
# Runs tests of this folder against a build.
#
#   tests/python/run.sh BUILD_FOLDER MODULE[.CLASS[.CASE]]...
set -euo pipefail
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
build=$(realpath "$1")
venv=$("$here/../../scripts/venv/prepare.sh" test)

export DOPPIO_BUILD=$build DOPPIO_PYTHON=$venv/bin/python
export PYTHONPATH=$here:$build/python OMP_NUM_THREADS=1
exec "$venv/bin/python" -B -m unittest -v "${@:2}"
