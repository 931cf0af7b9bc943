#!/usr/bin/env bash
# From a fresh checkout to a trained net: installs what is missing, builds the tools, gets
# Fashion-MNIST, trains LeNet on two ranks and prints its accuracy.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

readonly LOG=build/quickstart.log

scripts/install_deps.sh data

# nproc would take OpenMP's limits for the number of CPUs.
jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
cmake --preset release
cmake --build --preset release --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}" --target tools/all

data/mnist/get_fashion_mnist.sh
examples/mnist/create_mnist.sh
RANKS=2 examples/mnist/train_lenet.sh --set="max_iter: 2000" 2>&1 | tee "$LOG"

accuracy=$(sed -n 's/.*Test net output #[0-9]*: accuracy = \([0-9.]*\).*/\1/p' "$LOG" | tail -n 1)
if [[ -z $accuracy ]]; then
  echo "error: training logged no accuracy; see $LOG" >&2
  exit 1
fi
echo
echo "LeNet's accuracy on Fashion-MNIST after 2000 iterations on 2 ranks: $accuracy"
