#!/usr/bin/env bash
# Installs a wheel and trains with it: first without MPI, and then with Open MPI, which it installs.
# fresh_system.sh runs it as root in a new Debian that has only Python.
#
#   installed_wheel.sh WHEEL FASHION_MNIST
set -euo pipefail
wheel=$1 data=$2
here=$(realpath "$(dirname "${BASH_SOURCE[0]}")")
cd "$(mktemp -d)"

fail() {
  echo "error: $1" >&2
  exit 1
}

if command -v cc c++ mpirun || ldconfig -p | grep libmpi; then
  fail 'this system has a compiler or MPI already'
fi
python3 -m venv venv
PATH=$PWD/venv/bin:$PATH
pip install --quiet --only-binary :all: "$wheel"
package=$(python -c 'import doppio; print(doppio.__path__[0])')
examples=$package/share/doc/doppio/examples
caffe --version

# train LAUNCHER [COMMAND...]
train() {
  LAUNCHER=$1 "$here/train_lenet.sh" "$examples" "$data" "${@:2}" >log 2>&1 || {
    cat log
    fail "LeNet does not train with the launcher $1"
  }
  tail -n 1 log
}

# refuses TEXT COMMAND...
refuses() {
  local status=0
  "${@:2}" >log 2>&1 || status=$?
  cat log
  if ((status != 1)) || ! grep -qF "$1" log; then fail "expected status 1 and \"$1\""; fi
}

echo '== every program starts, and every library has its licence'
for program in "$package"/bin/*; do "${program##*/}" --help >/dev/null; done
licences=("$package"/../doppio-*.dist-info/licenses/bundled)
for library in "$package"/../doppio.libs/*; do
  terms=$(sed -n "s/^${library##*/}: \([^;]*\);.*/\1/p" "${licences[0]}/README.txt")
  [[ -f ${licences[0]}/$terms ]] || fail "$library has no licence"
done

echo '== without MPI'
train none
train none python "$here/solve.py"
train caffe
# Only the plain kernels load OpenBLAS.
caffe time --model="$examples/mnist/lenet.prototxt" --iterations=1 --optimize=false 2>&1 |
  grep 'Average Forward-Backward'
cat >greeting.py <<'END'
import caffe
class Greeting(caffe.Layer):
    def reshape(self, bottom, top): top[0].reshape(1)
    def forward(self, bottom, top): top[0].data[0] = 42
END
echo 'layer { name: "g" type: "Python" top: "answer"
  python_param { module: "greeting" layer: "Greeting" } }' >greeting.prototxt
python -c 'import caffe; caffe.Net("greeting.prototxt", caffe.TEST).save("greeting.caffemodel")'
env PATH=/usr/bin:/bin venv/bin/caffe test --model=greeting.prototxt \
  --weights=greeting.caffemodel --iterations=1 2>&1 | grep '] answer = 42'
refuses 'need the library of Open MPI' env OMPI_COMM_WORLD_{SIZE,LOCAL_SIZE}=2 \
  OMPI_COMM_WORLD_{RANK,LOCAL_RANK}=0 caffe doctor
if [[ -f $package/lib/libdoppio_cuda.so ]]; then
  refuses 'the cuda module does not load: libcu' caffe device_query
fi

echo '== beside packages that have their own copies of its libraries'
pip install --quiet --only-binary :all: h5py opencv-python-headless protobuf scikit-learn
python "$here/neighbours.py" cv2 google.protobuf h5py sklearn

echo '== with Open MPI'
apt-get install -y -qq --no-install-recommends openmpi-bin >/dev/null
train mpirun
train mpirun python "$here/solve.py"
