#!/usr/bin/env bash
# Trains a net on ImageNet, by default with one rank on each host.
#
#   [HOSTS=a,b,...] [RANKS=N] examples/imagenet/train.sh googlenet|resnet50 [FLAG...]
#
# The solvers are written for 32 ranks. For another count, or with an iter_size in --set, the rate
# is scaled in proportion to the batch, and the iteration counts so that the epochs stay the same.
# Flags go to caffe, and a field in --set is taken as it is. scripts/mpi_train.sh explains the rest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh

solver=examples/imagenet/${1:-}_solver.prototxt
[[ -f $solver ]] || die "there is no net \"${1:-}\"" 'give googlenet or resnet50 first'
shift

IFS=, read -ra hosts <<<"${HOSTS:-127.0.0.1}"
export RANKS=${RANKS:-${#hosts[@]}}
need_count RANKS "$RANKS"

fields=
flags=()
while (($# > 0)); do
  case $1 in
    --set=* | -set=*) fields=${1#*=} ;;
    --set | -set) fields=${2:-} && shift ;;
    *) flags+=("$1") ;;
  esac
  shift || true
done
shards=$RANKS
if [[ $fields =~ iter_size\ *:\ *([1-9][0-9]*) ]]; then shards=$((RANKS * BASH_REMATCH[1])); fi

# The warm-up starts at the rate of 8 ranks, or at the full rate if there are fewer.
scaled=$(LC_ALL=C GIVEN=" $fields" awk -F ': ' -v shards="$shards" '
  function set(value) {
    if (ENVIRON["GIVEN"] !~ "[^a-z_]" $1 " *:") printf "%s: %.9g ", $1, value
  }
  $1 == "base_lr" { set($2 * shards / 32) }
  $1 == "warmup_start_lr" { set(shards < 8 ? $2 * shards / 8 : $2) }
  $1 ~ /^(warmup_iter|stepvalue|max_iter|test_interval|snapshot)$/ { set(int($2 * 32 / shards)) }
  ' "$solver")

exec scripts/mpi_train.sh --solver="$solver" --set="$scaled$fields" "${flags[@]}"
