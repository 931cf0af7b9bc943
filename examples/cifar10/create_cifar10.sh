#!/usr/bin/env bash
# Makes the CIFAR-10 examples' stores and mean image afresh from data/cifar10.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh
need_tool convert_cifar_data
need_tool compute_image_mean

readonly FOLDER=examples/cifar10
[[ -f data/cifar10/test_batch.bin ]] ||
  die 'CIFAR-10 is not in data/cifar10' 'run data/cifar10/get_cifar10.sh'

rm -rf "$FOLDER"/cifar10_{train,test}_lmdb
build/tools/convert_cifar_data data/cifar10 "$FOLDER" lmdb
build/tools/compute_image_mean "$FOLDER/cifar10_train_lmdb" "$FOLDER/mean.binaryproto"
