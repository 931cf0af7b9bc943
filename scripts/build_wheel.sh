#!/usr/bin/env bash
# Builds wheels that need no compiler, one for each interpreter, and puts them in dist/.
#
#   [CMAKE_ARGS=-DDOPPIO_CUDA=OFF] scripts/build_wheel.sh [PYTHON...]    # by default, python3
#
# It runs on Debian or Ubuntu, whose libraries and their licences go into the wheels. MPI and NVIDIA's
# libraries stay outside. All interpreters share build-wheel/, so only the binding is compiled again.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
source "$root/scripts/common/helpers.sh"
source "$root/scripts/wheel/licences.sh"

# A copy of MPI would not work with the host's mpirun, nor one of NVIDIA's with the host's driver.
readonly OUTSIDE=('libmpi*' 'libcuda.*' 'libcudnn*' 'libcublas*' 'libnccl*')

(($# > 0)) || set -- python3
command -v dpkg-query >/dev/null ||
  die "the licences of this system's libraries cannot be looked up" 'build on Debian or Ubuntu'
pythons=()
for python in "$@"; do
  if ! path=$("$python" -c 'import sys
assert sys.version_info >= (3, 10)
print(sys.executable)' 2>/dev/null); then
    die "\"$python\" is not Python 3.10 or later" 'name interpreters, such as python3.12'
  fi
  pythons+=("$path")
done

cd "$root"
scripts/install_deps.sh python
tools=$(scripts/venv/prepare.sh wheel)
tool_packages=$("$tools/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
# CMake's own defaults, under whose names ccache knows what a plain build has compiled.
export CC=${CC:-cc} CXX=${CXX:-c++}
mkdir -p dist
make_scratch dist

# build PYTHON FOLDER. pip would bring a new copy of the back end each time, and that copy would
# clear the build folder.
build() {
  PYTHONPATH=$tool_packages "$1" -c 'import sys, scikit_build_core.build as backend
backend.build_wheel(sys.argv[1])' "$2"
}

# point_modules_outside WHEEL_FOLDER. After LD_LIBRARY_PATH and before the system's folders, the
# modules look where pip and conda put MPI and NVIDIA's libraries.
point_modules_outside() {
  # shellcheck disable=SC2016 # The loader expands this.
  local here='$ORIGIN' name module folder
  local site=$here/../..
  local environment=$site/../..
  local gpu_path=$here:$site/doppio.libs
  for folder in cu13 cublas cudnn nccl; do gpu_path+=:$site/nvidia/$folder/lib; done
  "$tools/bin/patchelf" --set-rpath "$environment" "$1/doppio/lib/libdoppio_mpi.so"
  for name in cuda nccl; do
    module=$1/doppio/lib/libdoppio_$name.so
    [[ ! -f $module ]] || "$tools/bin/patchelf" --set-rpath "$gpu_path:$environment" "$module"
  done
}

# repair FOLDER turns FOLDER/built/*.whl into FOLDER/*.whl.
repair() {
  PATH=$tools/bin:$PATH auditwheel repair "${OUTSIDE[@]/#/--exclude=}" --zip-compression-level=0 \
    --wheel-dir="$1/repaired" "$1"/built/*.whl
  "$tools/bin/wheel" unpack --dest "$1/unpacked" "$1"/repaired/*.whl
  local unpacked=("$1"/unpacked/*)
  point_modules_outside "${unpacked[0]}"
  add_licences "${unpacked[0]}" "$tool_packages" build-wheel
  "$tools/bin/wheel" pack --dest-dir "$1" "${unpacked[0]}"
}

for python in "${pythons[@]}"; do
  echo "== $python"
  build "$python" "$scratch/wheel/built"
  repair "$scratch/wheel"
  wheel=("$scratch"/wheel/*.whl)
  mv "${wheel[0]}" dist
  rm -r "$scratch/wheel"
  wheel[0]=$root/dist/${wheel[0]##*/}
  echo "Wrote ${wheel[0]} ($(($(stat -c %s "${wheel[0]}") / 1000000)) MB)"
done
