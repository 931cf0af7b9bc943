#!/usr/bin/env bash
# Checks the CUDA back end on this machine's GPU in under 10 minutes, and reports every failure: the
# op tests, the example nets against the CPU, 2 NCCL ranks against iter_size 2, and then timings.
#
#   [BUILD_DIR=build] [PYTHON=python3] scripts/gpu_check.sh [--simulated] [--logs=FOLDER]
#
# --simulated  runs on the tests' simulated GPU instead, with small batches
# --logs       where each step's output is kept; by default in a new temporary folder
# PYTHON       one that has PyTorch, to time beside us; without it that is skipped
set -uo pipefail
export LC_ALL=C
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
build=$(realpath -m "${BUILD_DIR:-$root/build}")
python=${PYTHON:-python3}
caffe=$build/tools/caffe

readonly NETS=(mnist/lenet cifar10/cifar10_quick cifar10/cifar10_full cifar10/resnet20)
readonly DEADLINE_SECONDS=570
# Relative. The CPU's convolution algorithms differ by a tenth of this at most.
readonly TOLERANCE=1e-3
# The simulated GPU differs from the CPU by a fifth of this.
readonly BF16_TOLERANCE=2e-2
readonly QUIET='random_seed: 1 snapshot: 0 snapshot_after_train: false test_initialization: false'
readonly FEW_STEPS="$QUIET max_iter: 8 display: 1 test_iter: 2 test_interval: 8"
readonly MPIRUN=(mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl 'self,vader'
  --mca oob_tcp_if_include lo --mca btl_vader_single_copy_mechanism none)

simulated=false logs=
for argument in "$@"; do
  case $argument in
    --simulated) simulated=true ;;
    --logs=?*) logs=${argument#*=} ;;
    *) echo "usage: $0 [--simulated] [--logs=FOLDER]" >&2 && exit 2 ;;
  esac
done

passed=0 failures=() skips=()

pass() {
  echo "ok    $1${2:+: $2}"
  ((++passed))
}

fail() {
  echo "FAIL  $1: $2"
  failures+=("$1: $2")
}

skip() {
  echo "skip  $1: $2"
  skips+=("$1: $2")
}

# run STEP SECONDS COMMAND... keeps the output in the step's log, and reports only a failure.
run() {
  local step=$1 left=$((DEADLINE_SECONDS - SECONDS)) status
  local limit=$(($2 < left ? $2 : left))
  $simulated && limit=1800 # The simulator is slow.
  ((limit > 0)) || { fail "$step" 'not run, since time is up' && return 1; }
  { timeout -k 5 "$limit" "${@:3}" </dev/null; } >"$logs/$step.log" 2>&1 && return 0
  status=$?
  fail "$step" "$( ((status == 124)) && echo "stopped after $limit s" || echo "status $status")"
  { grep '^\[  FAILED  \].* ms)$' "$logs/$step.log" || tail -n 8 "$logs/$step.log"; } |
    sed 's/^/        /'
  return 1
}

# compare STEP REFERENCE_STEP [TOLERANCE]
compare() {
  local verdict
  if verdict=$(awk -v tolerance="${3:-$TOLERANCE}" -v finest=$TOLERANCE \
    -f "$root/scripts/gpu_check/compare_losses.awk" "$logs/$2.log" "$logs/$1.log" 2>&1); then
    pass "$1" "$verdict of $2"
  else
    fail "$1" "against $2, $verdict"
  fi
}

say_if_simulated() {
  ! $simulated || echo '*** SIMULATED: NO GPU HARDWARE IS INVOLVED, AND TIMES MEAN NOTHING ***'
}

# Many machines have cuDNN and NCCL only as the Python packages that came with PyTorch.
find_nvidia_libraries() {
  local needed folders
  needed=$(ldd "$build"/src/libdoppio_{cuda,nccl}.so 2>/dev/null)
  grep -qE 'lib(cudnn|cublas|nccl).*not found' <<<"$needed" || return 0
  folders=$("$python" -c 'import glob, nvidia
print(":".join(lib for root in nvidia.__path__ for lib in glob.glob(root + "/*/lib")))' 2>/dev/null)
  folders=${folders:+$folders:}/usr/local/cuda/lib64
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folders
  echo "Looking for NVIDIA's libraries in $LD_LIBRARY_PATH"
}

choose_back_end() {
  if $simulated; then
    export DOPPIO_MODULE_DIR=$build/tests/sim
    unset DOPPIO_TEST_GPU
  else
    export DOPPIO_TEST_GPU=real
    unset DOPPIO_MODULE_DIR
    find_nvidia_libraries
  fi
}

# Sets $gpus.
check_devices() {
  gpus=0
  run device_query 60 "$caffe" device_query || return
  gpus=$(grep -c 'Device id:' "$logs/device_query.log")
  ((gpus > 0)) || { fail device_query 'no GPU is listed' && return; }
  pass device_query "$gpus x $(sed -n 's/.*Name: *//p' "$logs/device_query.log" | head -n 1)"
}

check_ops() {
  local program step count
  for program in "$build"/tests/device/*_test; do
    [[ -x $program ]] || { fail ops "no test is built in $build/tests/device" && continue; }
    step=${program##*/}
    # That suite reads the build's object files, and has nothing to do with a GPU.
    run "$step" 200 "$program" --gtest_filter='-VectorKernels.*' || continue
    count=$(grep -c '^\[       OK \]' "$logs/$step.log")
    if ((count > 0)); then pass "$step" "$count tests"; else skip "$step" 'it ran no test'; fi
  done
}

prepare_examples() {
  (cd "$root" && cp --parents examples/*/*.prototxt "$scratch")
  if $simulated; then sed -i -E 's/batch_size: [0-9]+/batch_size: 4/' examples/*/*.prototxt; fi
  # At the usual rates, two nets amplify rounding errors too much, and one's loss hardly moves.
  sed -i 's/^base_lr: .*/base_lr: 0.001/' examples/cifar10/resnet20_solver.prototxt
  sed -i 's/^base_lr: .*/base_lr: 0.0003/' examples/cifar10/cifar10_quick_solver.prototxt
  sed -i 's/^base_lr: .*/base_lr: 0.005/' examples/cifar10/cifar10_full_solver.prototxt
  run stores 60 "$root/scripts/gpu_check/make_stores.sh" "$build/tools" mnist cifar10
}

# check_net NET
check_net() {
  local name=${1#*/}
  local train=("$caffe" train --solver="examples/$1_solver.prototxt" --set="$FEW_STEPS")
  run "$name-cpu" 60 "${train[@]}"
  run "$name-gpu" 60 "${train[@]}" --gpu=0 && compare "$name-gpu" "$name-cpu"
  run "$name-graph" 60 "${train[@]}" --gpu=0 --cuda_graph && compare "$name-graph" "$name-cpu"
  run "$name-bf16" 60 "${train[@]}" --gpu=0 --precision=bf16 || return
  if grep -q 'computing in fp32' "$logs/$name-bf16.log"; then
    skip "$name-bf16" 'this GPU has no bfloat16'
  else
    compare "$name-bf16" "$name-cpu" $BF16_TOLERANCE
  fi
}

# check_ranks NET
check_ranks() {
  local name=${1#*/} ranks
  local train=("$caffe" train --solver="examples/$1_solver.prototxt")
  run "$name-iter_size" 60 "${train[@]}" --set="$FEW_STEPS iter_size: 2" --gpu=0
  train+=(--set="$FEW_STEPS" --reduce=nccl)
  if ((gpus > 1)); then
    ranks=(-n 2 "${train[@]}" '--gpu=0,1')
  else
    # NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    train=(NCCL_NET=Socket NCCL_IB_DISABLE=1 "${train[@]}" '--gpu=0,0')
    ranks=(-n 1 env NCCL_HOSTID=rank0 "${train[@]}" : -n 1 env NCCL_HOSTID=rank1 "${train[@]}")
  fi
  run "$name-nccl" 60 env NCCL_SOCKET_IFNAME=lo NCCL_DEBUG="${NCCL_DEBUG:-WARN}" "${MPIRUN[@]}" \
    "${ranks[@]}" && compare "$name-nccl" "$name-iter_size"
}

# time_doppio STEP NET FLAG... reads the second of two displays; the first includes warming up.
time_doppio() {
  local settings="$QUIET test_interval: 9999 display: $timed_steps"
  settings+=" max_iter: $((2 * timed_steps + 1))"
  run "$1" 60 "$caffe" train --solver="examples/$2_solver.prototxt" --set="$settings" "${@:3}" ||
    return
  pass "$1" "$(sed -n 's|.*(\(.*\) iter/s.*|\1|p' "$logs/$1.log" |
    awk '{ rate = $1 } END { printf "%.3f ms a step", 1000 / rate }')"
}

# time_net NET
time_net() {
  local name=${1#*/} batch
  time_doppio "$name-time" "$1" --gpu=0
  time_doppio "$name-time-graph" "$1" --gpu=0 --cuda_graph
  time_doppio "$name-time-bf16" "$1" --gpu=0 --precision=bf16
  $has_pytorch || return
  batch=$(grep -m 1 -o 'batch_size: [0-9]*' "examples/$1_train_test.prototxt")
  run "$name-time-pytorch" 60 "$python" "$root/scripts/gpu_check/time_pytorch.py" "$name" \
    --batch="${batch#* }" --steps="$timed_steps" --device="$pytorch_device" || return
  pass "$name-time-pytorch" "$(awk '{ ms[$1] = $2 }
    END { print ms["fp32"] " ms a step; " ms["tf32"] " with TF32" }' \
    "$logs/$name-time-pytorch.log")"
}

time_nets() {
  local net timed_steps=200 pytorch_device=cuda has_pytorch=true
  if $simulated; then timed_steps=1 pytorch_device=cpu; fi
  local probe="import torch; torch.zeros(1, device='$pytorch_device')"
  if ((SECONDS > DEADLINE_SECONDS - 60)) && ! $simulated; then
    has_pytorch=false
    skip pytorch 'too little time is left'
  elif ! timeout -k 5 60 "$python" -c "$probe" &>"$logs/pytorch.log"; then
    has_pytorch=false
    skip pytorch "$python has no PyTorch for $pytorch_device"
  fi
  for net in "${NETS[@]}"; do time_net "$net"; done
}

logs=$(realpath -m "${logs:-$(mktemp -d -t gpu_check-XXXXXX)}")
mkdir -p "$logs" && scratch=$(mktemp -d) || exit 2
trap 'rm -rf "$scratch"' EXIT
[[ $python != */* ]] || python=$(realpath -ms "$python")
cd "$scratch" || exit 2

say_if_simulated
choose_back_end
check_devices
# Without a GPU, every other step would only fail for the same reason.
if ((gpus > 0)); then
  check_ops
  if prepare_examples; then
    for net in "${NETS[@]}"; do check_net "$net"; done
    for net in "${NETS[@]}"; do check_ranks "$net"; done
    time_nets
  fi
fi

echo
echo "$passed passed, ${#failures[@]} failed, ${#skips[@]} skipped in $SECONDS s; logs are in $logs"
((${#failures[@]} == 0)) || printf 'FAIL  %s\n' "${failures[@]}"
say_if_simulated
((${#failures[@]} == 0))
