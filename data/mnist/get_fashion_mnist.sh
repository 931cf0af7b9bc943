#!/usr/bin/env bash
# Puts Fashion-MNIST in data/mnist, under MNIST's file names and in place of any files of those
# names. It comes from Debian's package dataset-fashion-mnist if that is installed, and else from
# its authors: Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research.
#
# FASHION_MNIST_URL  a mirror of the folder of gzipped files, to use instead of either
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh

readonly FOLDER=data/mnist
readonly PACKAGE_FOLDER=/usr/share/datasets/fashion-mnist
readonly OFFICIAL_URL=https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion
readonly FIX='try again, install dataset-fashion-mnist, or set FASHION_MNIST_URL to a mirror'

# fetch NAME MD5. The sum is the unpacked file's, since Debian compresses the files anew.
fetch() {
  local name=$1 md5=$2
  has_md5 "$FOLDER/$name" "$md5" && return
  local packed=$PACKAGE_FOLDER/$name.gz
  local origin=$packed
  if [[ -n ${FASHION_MNIST_URL:-} || ! -f $packed ]]; then
    origin=${FASHION_MNIST_URL:-$OFFICIAL_URL}/$name.gz
    packed=$scratch/$name.gz
    download "$origin" "$packed" "$FIX"
  fi
  gzip --decompress <"$packed" >"$scratch/$name" || die "cannot unpack $origin" "$FIX"
  has_md5 "$scratch/$name" "$md5" || die "$origin does not unpack to the MD5 sum $md5" "$FIX"
  mv -f "$scratch/$name" "$FOLDER"
}

make_scratch "$FOLDER"
fetch train-images-idx3-ubyte f4a8712d7a061bf5bd6d2ca38dc4d50a
fetch train-labels-idx1-ubyte 9018921c3c673c538a1fc5bad174d6f9
fetch t10k-images-idx3-ubyte 8181f5470baa50b63fa0f6fddb340f0a
fetch t10k-labels-idx1-ubyte 15d484375f8d13e6eb1aabb0c3f46965
echo "Fashion-MNIST is in $FOLDER"
