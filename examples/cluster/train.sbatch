#!/usr/bin/env bash
# Checks the network between the allotted nodes, then trains. Arguments go to `caffe train`.
#
#   [CAFFE=PATH] sbatch [--nodes=N ...] examples/cluster/train.sbatch --solver=solver.prototxt
#
# Each task is a rank, and takes as many threads as it has CPUs. For GPUs, ask for as many as
# there are tasks on a node, with --gpus-per-node, and add --gpu=all.
#SBATCH --job-name=doppio
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
set -euo pipefail

caffe=${CAFFE:-build/tools/caffe}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}
# Only ranks that know it are admitted.
DOPPIO_JOB_TOKEN=$(head -c 24 /dev/urandom | base64)
export DOPPIO_JOB_TOKEN

# Since Slurm 22.05, srun does not inherit --cpus-per-task. The cluster's default --mpi will do.
run() { srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" "$caffe" "$@"; }

run doctor || echo 'warning: the doctor has found a fault; training all the same' >&2
run train "$@"
