#!/usr/bin/env bash
# Installs what is missing, builds everything into build/ and runs the tests. At the end it lists
# the skipped tests, and repeats the output of the failed ones.
#
#   scripts/test.sh [CTEST_ARGUMENT...]    # for example: -R Failure
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

readonly RESULTS=$PWD/build/test_results.xml

# Outside CI, neither a newer compiler's new warning nor a missing launcher should stop anyone.
groups=(python) options=() strictness=()
if [[ ${CI:-} == true ]]; then
  groups+=(mpich slurm)
  options+=(-DDOPPIO_WERROR=ON)
  strictness+=(--allowed=tests/allowed_skips.txt)
fi
scripts/install_deps.sh "${groups[@]}"
scripts/venv/prepare.sh test >/dev/null

# nproc would take OpenMP's limits for the number of CPUs.
jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
cmake --preset release "${options[@]}"
cmake --build --preset release --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}"

# A passed test's whole output is kept, since it may tell of skipped cases.
rm -f "$RESULTS"
status=0
ctest --preset release --parallel "${CTEST_PARALLEL_LEVEL:-$jobs}" --no-tests=error \
  --output-junit "$RESULTS" --test-output-size-passed 10000000 "$@" || status=$?
if [[ -f $RESULTS ]]; then python3 scripts/test/summary.py "${strictness[@]}" "$RESULTS"; fi
exit "$status"
