#!/usr/bin/env bash
# Makes the ImageNet examples' stores afresh. They hold the image files as they are.
#
#   examples/imagenet/create_imagenet.sh TRAIN_FOLDER VAL_FOLDER [VAL_LIST]
#
# Both folders have a folder for each class, whose sorted names give the labels. For validation
# images that lie in one folder, as they are shipped, give a list with lines of "FILE LABEL".
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common/helpers.sh"

(($# == 2 || $# == 3)) ||
  die 'the folders of images are not named' 'give TRAIN_FOLDER VAL_FOLDER [VAL_LIST]'
make_image_stores examples/imagenet/ilsvrc12 "$@"
