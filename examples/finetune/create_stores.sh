#!/usr/bin/env bash
# Makes the stores to fine-tune on, afresh.
#
#   examples/finetune/create_stores.sh TRAIN_FOLDER VAL_FOLDER
#
# Both folders have a folder for each class. images_classes.txt gets their names, label 0 first.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/common/helpers.sh"

(($# == 2)) || die 'the folders of images are not named' 'give TRAIN_FOLDER VAL_FOLDER'
make_image_stores examples/finetune/images "$@"
