#!/usr/bin/env bash
# Installs what is missing, builds everything into build/ and runs the tests.
#
#   scripts/test.sh [CTEST_ARGUMENT...]    # for example: -R Failure
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/install_deps.sh python
scripts/venv/prepare.sh test >/dev/null

# Outside CI, a newer compiler's new warning should not stop anyone's build.
options=()
if [[ ${CI:-} == true ]]; then options+=(-DDOPPIO_WERROR=ON); fi

# nproc would take OpenMP's limits for the number of CPUs.
jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
cmake --preset release "${options[@]}"
cmake --build --preset release --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}"
ctest --preset release --parallel "${CTEST_PARALLEL_LEVEL:-$jobs}" --no-tests=error "$@"
