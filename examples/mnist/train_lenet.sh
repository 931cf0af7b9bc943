#!/usr/bin/env bash
# Trains LeNet, by default on 2 ranks.
# Arguments go to caffe; scripts/mpi_train.sh explains RANKS and HOSTS.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

export RANKS=${RANKS:-2}
exec scripts/mpi_train.sh --solver=examples/mnist/lenet_solver.prototxt "$@"
