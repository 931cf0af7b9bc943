#!/usr/bin/env bash
# Trains CIFAR-10 to 94%, by default on 1 rank with all cores.
# Arguments go to caffe; scripts/mpi_train.sh explains RANKS and HOSTS.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

exec scripts/mpi_train.sh --solver=examples/cifar10/cifar10_94_solver.prototxt "$@"
