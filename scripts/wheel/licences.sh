# shellcheck shell=bash
# Puts the licences of what a wheel bundles into its dist-info, from Debian's packages.

# Their code is compiled in, so no file of the wheel leads to them.
readonly HEADER_PACKAGES=(nlohmann-json3-dev)

# package_of LIBRARY prints the package of a file in doppio.libs.
package_of() {
  local name owner
  # auditwheel adds a hash before the first dot.
  name=$(sed -E 's/^([^.]*)-[0-9a-f]{8}\./\1./' <<<"$1")
  owner=$(dpkg-query --search "*/$name" 2>/dev/null | grep -v '^diversion ' | head -n 1) || true
  [[ -n $owner ]] ||
    die "$name belongs to no package, so its licence is unknown" \
      "build against the distribution's own libraries"
  echo "${owner%%[:,]*}"
}

# add_licence FOLDER WHAT PACKAGE copies the package's terms, and prints a line for the index.
add_licence() {
  local copyright=/usr/share/doc/$3/copyright
  [[ -f $copyright ]] || die "$copyright is missing" "install $3 again, with its documentation"
  cp "$copyright" "$1/$3.txt"
  # shellcheck disable=SC2016 # dpkg-query expands these.
  printf '%s: %s.txt; source package %s\n' "$2" "$3" \
    "$(dpkg-query --show --showformat='${source:Package} ${source:Version}\n' "$3" | head -n 1)"
}

# add_cuda_licence FOLDER BUILD_FOLDER. The toolkit may come from NVIDIA's installer or from pip.
add_cuda_licence() {
  local programs terms
  programs=$(sed -n 's/^CUDAToolkit_BIN_DIR:[A-Z]*=//p' "$2/CMakeCache.txt")
  terms=$(find -L "$programs/.." -maxdepth 4 -type f \
    \( -name EULA.txt -o -ipath '*cuda_runtime*/license.txt' \) -print -quit)
  [[ -n $terms ]] ||
    die "there is no EULA.txt in $programs/.., whose CUDA runtime would be in the wheel" \
      'put that file there, or set CMAKE_ARGS=-DDOPPIO_CUDA=OFF'
  cp "$terms" "$1/cuda-runtime.txt"
  echo 'compiled into libdoppio_cuda.so: cuda-runtime.txt'
}

# add_licences WHEEL_FOLDER TOOLS_SITE_PACKAGES BUILD_FOLDER
add_licences() {
  local info=("$1"/*.dist-info) library package
  local folder=${info[0]}/licenses/bundled
  mkdir -p "$folder"
  cp -rL /usr/share/common-licenses "$folder" # The packages' files refer to these.
  cp "$2"/pybind11-*.dist-info/licenses/LICENSE "$folder/pybind11.txt"
  {
    echo "This wheel holds libraries of $(sed -n 's/^PRETTY_NAME="\(.*\)"/\1/p' /etc/os-release)," \
      'which has their sources. Only their names and search paths were changed.'
    echo
    for library in "$1"/doppio.libs/*; do
      package=$(package_of "${library##*/}")
      add_licence "$folder" "${library##*/}" "$package"
    done
    for package in "${HEADER_PACKAGES[@]}"; do add_licence "$folder" 'compiled in' "$package"; done
    echo 'compiled in: pybind11.txt'
    [[ ! -f $1/doppio/lib/libdoppio_cuda.so ]] || add_cuda_licence "$folder" "$3"
  } >"$folder/README.txt"
}
