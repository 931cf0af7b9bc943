#!/usr/bin/env bash
# Trains LeNet on 2 ranks with an installed Doppio, in a new folder, and checks that it learns.
#
#   scripts/checks/train_lenet.sh PREFIX FASHION_MNIST_FOLDER [COMMAND...]
#
# The tools are found on the PATH. COMMAND replaces `caffe train`, and takes its flags.
set -euo pipefail
examples=$1/share/doc/doppio/examples data=$2
shift 2
(($# > 0)) || set -- caffe train

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
cp -r "$examples" .
convert_mnist_data "$data"/train-{images-idx3,labels-idx1}-ubyte examples/mnist/mnist_train_lmdb
convert_mnist_data "$data"/t10k-{images-idx3,labels-idx1}-ubyte examples/mnist/mnist_test_lmdb
mpirun --allow-run-as-root --oversubscribe -n 2 "$@" \
  --solver=examples/mnist/lenet_solver.prototxt --set='max_iter: 500' 2>&1 | tee log

grep -q 'Effective batch: 2 ranks' log
accuracy=$(sed -n 's/.*Test net output #0: accuracy = //p' log | tail -n 1)
echo "$*: accuracy $accuracy; at least 0.78 is needed"
awk -v got="$accuracy" 'BEGIN { exit !(got + 0 >= 0.78) }'
