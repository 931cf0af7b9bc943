#!/usr/bin/env bash
# Checks that a net ten times as deep costs about ten times as much to read, compile, load, step
# once and snapshot. It counts instructions with Valgrind, so other work cannot disturb it.
#
#   scripts/check_load_growth.sh [CAFFE [LAYERS]]    (default: build/tools/caffe 1000)
set -euo pipefail

readonly MOST_GROWTH=12
caffe=$(realpath "${1:-$(dirname "${BASH_SOURCE[0]}")/../build/tools/caffe}")
layers=${2:-1000}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# write_net KIND LAYERS
write_net() {
  awk -v kind="$1" -v layers="$2" '
    function layer(type, blobs, fields) {
      printf "layer { name: \"l%d\" type: \"%s\" %s %s }\n", count++, type, blobs, fields
    }
    function bottom(blob) { return " bottom: \"" blob "\"" }
    function top(blob) { return " top: \"" blob "\"" }
    function conv(from, to) {
      layer("Convolution", bottom(from) top(to), "convolution_param { num_output: 2 " \
            "kernel_size: 1 weight_filler { type: \"gaussian\" std: 0.01 } }")
    }
    BEGIN {
      layer("DummyData", top("x0"), "dummy_data_param { shape { dim: [2, 2, 2, 2] } }")
      for (i = 1; count < layers; ++i) {
        x = "x" (i - 1)
        y = "x" i
        if (kind == "chain") {
          conv(x, y)
          layer("ReLU", bottom(y) top(y))
        } else if (kind == "residual") {
          conv(x, "r" i)
          layer("BatchNorm", bottom("r" i) top("r" i))
          layer("Scale", bottom("r" i) top("r" i), "scale_param { bias_term: true }")
          layer("Eltwise", bottom(x) bottom("r" i) top(y))
          layer("ReLU", bottom(y) top(y))
        } else {
          conv(i == 1 ? "x0" : "x1", y)
          branches[i] = y
        }
      }
      if (kind == "fan") {
        for (type = 0; type < 2; ++type) {
          printf "layer { name: \"join%d\" top: \"join%d\" loss_weight: 1", type, type
          printf " type: \"%s\"\n", type ? "Concat" : "Eltwise"
          for (j = 1; j < i; ++j) print bottom(branches[j])
          print "}"
        }
      } else {
        layer("EuclideanLoss", bottom(y) bottom("x0") top("loss"))
      }
    }'
}

# instructions KIND LAYERS
instructions() {
  write_net "$1" "$2" >net.prototxt
  echo 'net: "net.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 1 random_seed: 1' >solver.txt
  OMP_NUM_THREADS=1 valgrind --tool=cachegrind --cache-sim=no --cachegrind-out-file=counts \
    "$caffe" train --solver=solver.txt 2>log || {
    cat log >&2
    return 1
  }
  sed -n 's/^summary: //p' counts
}

status=0
for kind in chain residual fan; do
  # What starting the program costs would hide the growth.
  start=$(instructions "$kind" 3)
  small=$(instructions "$kind" "$layers")
  large=$(instructions "$kind" $((10 * layers)))
  awk -v kind="$kind" -v small=$((small - start)) -v large=$((large - start)) \
    -v most="$MOST_GROWTH" 'BEGIN {
      printf "%s: %.0f and %.0f million instructions, %.1f times as many\n", kind, small / 1e6,
             large / 1e6, large / small
      exit large > most * small
    }' || status=1
done
exit "$status"
