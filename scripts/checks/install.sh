#!/usr/bin/env bash
# Installs Doppio outside the checkout, by cmake --install and by pip from the last commit, and
# trains with each. fresh_system.sh tries the .deb. It needs a build of the tools in build/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh
root=$PWD
data/mnist/get_fashion_mnist.sh
make_scratch "${TMPDIR:-/tmp}"

# train PREFIX BIN_FOLDER [COMMAND...]
train() {
  if ldd "$1/bin/caffe" | grep -F "$root/"; then
    die "$1/bin/caffe loads a library of the checkout" 'correct its RPATH'
  fi
  PATH=$2:$PATH scripts/checks/train_lenet.sh "$1/share/doc/doppio/examples" "$root/data/mnist" \
    "${@:3}"
}

echo '== cmake --install'
cmake --install build --prefix "$scratch/first" >/dev/null
prefix=$scratch/moved
mv "$scratch/first" "$prefix"
train "$prefix" "$prefix/bin"
MANWIDTH=100 man --warnings -M "$prefix/share/man" caffe 2>"$scratch/warnings" >"$scratch/page"
if [[ -s $scratch/warnings ]] || ! grep -q -e --report_dir "$scratch/page"; then
  die "the manual page is wrong: $(<"$scratch/warnings")" 'see ManualPage in src/cli/help.cc'
fi
cmake -DPREFIX="$prefix" -DFOLDER="$scratch/program" -P tests/api/own_program.cmake

echo '== pip install'
python3 -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet "git+file://$root@$(git rev-parse HEAD)"
package=$(cd / && "$scratch/venv/bin/python" -c 'import doppio; print(doppio.__path__[0])')
[[ -f $package/py.typed && -f $package/_core.pyi ]] ||
  die 'the package has no types' 'see pyproject.toml'
train "$package" "$scratch/venv/bin"
train "$package" "$scratch/venv/bin" python "$root/scripts/checks/solve.py"
