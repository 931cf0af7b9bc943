#!/usr/bin/env bash
# Trains LeNet on 2 ranks, or in one process, in a new folder, and checks that it learns.
#
#   [LAUNCHER=mpirun|caffe|none] scripts/checks/train_lenet.sh EXAMPLES FASHION_MNIST [COMMAND...]
#
# EXAMPLES and FASHION_MNIST are folders, given by their full paths. The tools are found on the
# PATH. Except under `caffe launch`, COMMAND replaces `caffe train`, and takes its flags.
set -euo pipefail
examples=$1 data=$2
shift 2
(($# > 0)) || set -- caffe train

ranks=2
case ${LAUNCHER:-mpirun} in
  mpirun) command=(mpirun --allow-run-as-root --oversubscribe -n 2 "$@") ;;
  caffe) command=(caffe launch --nproc_per_node=2 train) ;;
  none) command=("$@") ranks=1 ;;
  *) echo "error: LAUNCHER is \"$LAUNCHER\"; use mpirun, caffe or none" >&2 && exit 1 ;;
esac

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
mkdir -p examples/mnist
cp "$examples"/mnist/*.prototxt examples/mnist
convert_mnist_data "$data"/train-{images-idx3,labels-idx1}-ubyte examples/mnist/mnist_train_lmdb
convert_mnist_data "$data"/t10k-{images-idx3,labels-idx1}-ubyte examples/mnist/mnist_test_lmdb
"${command[@]}" --solver=examples/mnist/lenet_solver.prototxt --set='max_iter: 500' 2>&1 | tee log

grep -q "Effective batch: $ranks rank" log
# Caffe's log parsers need glog's old prefix, which has no year.
grep -qE '^I[0-9]{4} [0-9:.]+ +[0-9]+ [a-z_]+\.cc:[0-9]+\] Iteration 100' log
accuracy=$(sed -n 's/.*Test net output #0: accuracy = //p' log | tail -n 1)
echo "${command[*]}: accuracy $accuracy; at least 0.78 is needed"
awk -v got="$accuracy" 'BEGIN { exit !(got + 0 >= 0.78) }'
