#!/usr/bin/env bash
# Checks the network between the allotted nodes, then trains. Arguments go to `caffe train`.
#
#   [CAFFE=PATH] sbatch [--nodes=N ...] examples/cluster/train.sbatch --solver=solver.prototxt
#
# Each task is a rank, and takes as many threads as it has CPUs. For GPUs, ask for as many as
# there are tasks on a node, with --gpus-per-node, and add --gpu=all.
#
# Every start resumes from the newest snapshot. A job that fails is restarted MAX_RESTARTS times (3
# by default). Five minutes before its time ends, it stops with a snapshot and queues again.
#SBATCH --job-name=doppio
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

caffe=${CAFFE:-build/tools/caffe}
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}
# A key for this job alone, so that the nodes need not share a home folder.
DOPPIO_JOB_TOKEN=$(head -c 24 /dev/urandom | base64)
export DOPPIO_JOB_TOKEN

# Since Slurm 22.05, srun does not inherit --cpus-per-task. The cluster's default --mpi will do.
# After a task has ended, rank 0 gets a minute for its last snapshot.
run() { srun --kill-on-bad-exit=0 --wait=60 --cpus-per-task="$SLURM_CPUS_PER_TASK" "$caffe" "$@"; }

# The shell runs a trap at once only while it is in `wait`, which the trap then cuts short.
train() {
  run train --resume "$@" &
  wait $!
}

stop_and_requeue() {
  scancel --signal=TERM "$SLURM_JOB_ID" # It reaches the ranks, and not this script.
  wait
  exec scontrol requeue "$SLURM_JOB_ID"
}
trap stop_and_requeue USR1

run doctor || echo 'warning: the doctor has found a fault; training all the same' >&2
restarts=0
until train "$@"; do
  ((++restarts <= ${MAX_RESTARTS:-3})) || exit 1
  echo "warning: the job has failed; restart $restarts" >&2
done
