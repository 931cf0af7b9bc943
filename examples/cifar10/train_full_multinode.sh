#!/usr/bin/env bash
# Trains cifar10_full, by default on 4 ranks of one thread each.
# Arguments go to caffe; scripts/mpi_train.sh explains RANKS and HOSTS.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

export RANKS=${RANKS:-4} OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
exec scripts/mpi_train.sh --solver=examples/cifar10/cifar10_full_solver.prototxt "$@"
