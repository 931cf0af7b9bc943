#!/usr/bin/env bash
# Puts the binary version of CIFAR-10 in data/cifar10. The data set is by Alex Krizhevsky, Vinod
# Nair and Geoffrey Hinton: https://www.cs.toronto.edu/~kriz/cifar.html
#
# CIFAR10_ARCHIVE  a local archive to use instead; only its layout and sizes are checked
# CIFAR10_URL      a mirror of the official archive
set -euo pipefail
archive=${CIFAR10_ARCHIVE:+$(realpath -m -- "$CIFAR10_ARCHIVE")}
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh

readonly FOLDER=data/cifar10
readonly URL=${CIFAR10_URL:-https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz}
readonly MD5=c32a1d4ab5d03f1284b67883e8d87530
readonly FILES=(data_batch_{1..5}.bin test_batch.bin)
readonly FILE_BYTES=30730000 # 10,000 x (a label and 3x32x32 pixels)

# Prints the first file that the folder lacks or has at the wrong size, if any.
first_bad_file() {
  local file
  for file in "${FILES[@]}"; do
    if [[ ! -f $1/$file || $(wc -c <"$1/$file") -ne $FILE_BYTES ]]; then
      echo "$file"
      return
    fi
  done
}

if [[ -z $archive && -z $(first_bad_file "$FOLDER") ]]; then
  echo "CIFAR-10 is already in $FOLDER"
  exit 0
fi

make_scratch "$FOLDER"
if [[ -z $archive ]]; then
  archive=$scratch/cifar-10-binary.tar.gz
  fix='try again, or fetch it by other means and set CIFAR10_ARCHIVE to its path'
  download "$URL" "$archive" "$fix"
  has_md5 "$archive" "$MD5" || die "the download from $URL does not have the MD5 sum $MD5" "$fix"
fi

fix="set CIFAR10_ARCHIVE to a whole copy of cifar-10-binary.tar.gz, not the Python version"
[[ -f $archive ]] || die "there is no file $archive" "$fix"
tar --extract --no-same-owner --file "$archive" --directory "$scratch" ||
  die "cannot unpack $archive" "check the free space, or $fix"
unpacked=$scratch/cifar-10-batches-bin
bad=$(first_bad_file "$unpacked")
[[ -z $bad ]] || die "$archive has no cifar-10-batches-bin/$bad of $FILE_BYTES bytes" "$fix"

for file in "${FILES[@]}" batches.meta.txt; do # The last holds the names of the classes.
  [[ ! -f $unpacked/$file ]] || mv -f "$unpacked/$file" "$FOLDER"
done
echo "CIFAR-10 is in $FOLDER"
