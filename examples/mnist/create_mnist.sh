#!/usr/bin/env bash
# Makes LeNet's stores afresh from data/mnist: Fashion-MNIST or MNIST, gzipped or not.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh
need_tool convert_mnist_data

find_input() {
  local path
  for path in "data/mnist/$1" "data/mnist/$1.gz"; do
    [[ -f $path ]] && echo "$path" && return
  done
  die "data/mnist/$1 is missing" 'run data/mnist/get_fashion_mnist.sh'
}

# convert FILE_PREFIX STORE
convert() {
  local images labels
  images=$(find_input "$1-images-idx3-ubyte")
  labels=$(find_input "$1-labels-idx1-ubyte")
  rm -rf "$2"
  build/tools/convert_mnist_data "$images" "$labels" "$2"
}

convert train examples/mnist/mnist_train_lmdb
convert t10k examples/mnist/mnist_test_lmdb
