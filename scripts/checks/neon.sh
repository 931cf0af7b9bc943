#!/usr/bin/env bash
# Compiles the vector kernels for 64-bit Arm, and checks that they multiply with NEON. It needs the
# cross compiler (scripts/install_deps.sh arm), and none of the libraries.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Those of the baseline kernels in src/device/cpu/simd/CMakeLists.txt.
readonly FLAGS=(-std=c++20 -O3 -ffp-contract=fast -fno-math-errno -fno-exceptions -Wno-psabi
  -DDOPPIO_ISA=baseline -DDOPPIO_LANES=4)

for source in src/device/cpu/simd/*.cc; do
  [[ $source == *_x86.cc ]] && continue
  aarch64-linux-gnu-g++ "${FLAGS[@]}" -Wall -Werror -fPIC -Isrc -c "$source" \
    -o "$scratch/$(basename "$source").o"
done
aarch64-linux-gnu-g++ -shared -Wl,--no-undefined "$scratch"/*.o -o "$scratch/kernels.so"

if ! count=$(aarch64-linux-gnu-objdump -d "$scratch/gemm.cc.o" | grep -cE 'fmla\s+v[0-9]+\.4s'); then
  echo 'error: the products have no vector multiply-add' >&2
  exit 1
fi
echo "The kernels compile for Arm; the products have $count vector multiply-adds."
