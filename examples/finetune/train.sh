#!/usr/bin/env bash
# Fine-tunes one of the ImageNet examples' nets on the stores of create_stores.sh.
#
#   examples/finetune/train.sh googlenet|resnet50 --weights=FILE [FLAG...]
#
# It writes net.prototxt: net_template.prototxt around that net's trunk. Flags go to caffe;
# scripts/mpi_train.sh explains RANKS and HOSTS.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh

readonly FOLDER=examples/finetune
source_net=examples/imagenet/${1:-}_train_test.prototxt
[[ -f $source_net ]] || die "there is no net \"${1:-}\"" 'give googlenet or resnet50 first'
shift
[[ " $* " =~ \ --?(weights|snapshot)[=\ ] ]] ||
  die 'there are no weights to start from' 'add --weights=FILE, or --snapshot=FILE to resume'
[[ -f $FOLDER/images_classes.txt ]] ||
  die 'there are no stores to train on' "run $FOLDER/create_stores.sh"

classes=$(wc -l <"$FOLDER/images_classes.txt")
sed -n '/^# The trunk/,/^# End of the trunk/p' "$source_net" |
  sed -e "s/@CLASSES@/$classes/" -e '/^@TRUNK@$/{r /dev/stdin' -e 'd}' \
    "$FOLDER/net_template.prototxt" >"$FOLDER/net.prototxt"

exec scripts/mpi_train.sh --solver="$FOLDER/solver.prototxt" "$@"
