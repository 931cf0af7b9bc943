#!/usr/bin/env bash
# Runs `caffe train` under mpirun, in the repository's root, where relative paths start.
#
#   [RANKS=N] [HOSTS=a,b] scripts/mpi_train.sh --solver=FILE [FLAG...]
#
# RANKS            ranks in all, 1 by default
# HOSTS            where they run, 127.0.0.1 by default; each needs this repository at this path
# OMP_NUM_THREADS  threads per rank, on every host; by default the ranks share out the cores
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source scripts/common/helpers.sh

readonly THIS_HOST=127.0.0.1
ranks=${RANKS:-1}
hosts=${HOSTS:-$THIS_HOST}

need_count RANKS "$ranks"
[[ $hosts != *[[:space:]]* ]] ||
  die "HOSTS is \"$hosts\"" 'separate the hosts by commas alone, as in HOSTS=node1,node2'
command -v mpirun >/dev/null || die 'mpirun is not installed' 'run scripts/install_deps.sh'
need_tool caffe

if [[ $(mpirun --version 2>&1) =~ Open\ MPI|OpenRTE ]]; then
  options=()
  ((EUID != 0)) || options+=(--allow-run-as-root)
  # Open MPI counts one slot for a host in the list, and gives other hosts a bare environment.
  options+=(--oversubscribe -host "$hosts")
  [[ $hosts == "$THIS_HOST" || -z ${OMP_NUM_THREADS:-} ]] || options+=(-x OMP_NUM_THREADS)
else
  options=(-hosts "$hosts") # Hydra, the launcher of MPICH and Intel MPI, needs none of that.
fi

exec mpirun "${options[@]}" -n "$ranks" ./build/tools/caffe train "$@"
