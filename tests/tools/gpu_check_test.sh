#!/usr/bin/env bash
# Runs gpu_check.sh on stub programs, to show that it notices each kind of failure and goes on.
set -euo pipefail
script=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../scripts/gpu_check.sh")
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
cd "$build"
mkdir -p tools tests/device bin

# stub FILE, with its body on the standard input
stub() { { echo '#!/usr/bin/env bash' && cat; } >"$1" && chmod +x "$1"; }

for tool in compute_image_mean convert_cifar_data convert_mnist_data; do
  stub "tools/$tool" </dev/null
done
stub bin/mpirun <<'END'
echo "$*" >>"$BUILD_DIR/mpirun.log"
exec "$BUILD_DIR/tools/caffe" "$@"
END
stub tests/device/ops_test <<'END'
[[ -z $BROKEN ]] || { echo '[  FAILED  ] Ops.Pooling (1 ms)' && exit 1; }
echo "[       OK ] Ops.On_${DOPPIO_TEST_GPU:-the_simulator}"
END
stub tools/caffe <<'END'
losses=(2.3 2.0 1.5)
case "$BROKEN $*" in
  *device_query) for ((i = 0; i < GPUS; ++i)); do echo "Device id: $i"; done && exit ;;
  yes*lenet*--cuda_graph) exit 3 ;;
  yes*lenet*--reduce=nccl*) losses=(2.3 2.0) ;;
  yes*quick*--gpu=0) losses=(2.3 2.0 1.51) ;;
  yes*full*) losses=(2.3 2.3 2.3) ;;
  yes*resnet20*--cuda_graph) losses=(2.3 2.0 -nan) ;;
  yes*lenet*bf16) losses=(2.3 2.0 1.6) ;;
  *bf16) losses=(2.3 2.01 1.5) ;;
  *--gpu*) losses=(2.3 2.0001 1.5) ;;
esac
printf 'Iteration 1 (500 iter/s, 1s/1 iters), loss = %s\n' "${losses[@]}"
END

# expect STATUS BROKEN GPUS [FLAG]
expect() {
  local status=0
  PATH=$build/bin:$PATH BUILD_DIR=$build PYTHON=false BROKEN=$2 GPUS=$3 \
    "$script" --logs=logs "${@:4}" >output 2>&1 || status=$?
  ((status == $1)) || { cat output && echo "expected status $1, not $status" && exit 1; }
}

# has FILE PATTERN
has() { grep -q -e "$2" "$1" || { cat "$1" && echo "expected \"$2\" in $1" && exit 1; }; }

expect 0 '' 2
has output '^30 passed, 0 failed, 1 skipped'
has output 'lenet-time: 2.000 ms'
has logs/ops_test.log On_real
has mpirun.log '-n 2 .*--gpu=0,1$'

expect 0 '' 1 --simulated
has output 'NO GPU HARDWARE'
has logs/ops_test.log On_the_simulator
has mpirun.log 'NCCL_HOSTID=rank0 .*--gpu=0,0 : .*NCCL_HOSTID=rank1 .*--gpu=0,0$'

expect 1 '' 0
has output 'FAIL  device_query: no GPU'

expect 1 yes 2
has output 'FAILED  ] Ops.Pooling'
has output 'FAIL  lenet-graph: status 3'
has output 'FAIL  lenet-bf16: .*1.6, not 1.5'
has output 'FAIL  lenet-nccl: .*2 losses, but 3'
has output 'FAIL  cifar10_quick-gpu: .*1.51, not 1.5'
has output 'FAIL  cifar10_full-gpu: .*hardly moves'
has output 'FAIL  resnet20-graph: .*-nan'
has output '^ok    resnet20-time-graph'
