#!/usr/bin/env bash
# Makes a minimal Debian with debootstrap, and runs each trial in a copy of it. It needs root.
#
#   [DEBIAN_MIRROR=URL] [BASE_SYSTEM=FOLDER] scripts/checks/fresh_system.sh bookworm|trixie TRIAL...
#
# deb         apt installs the .deb, which must bring all that it needs to train. This needs a build
#             of the tools in build/, made on the same release of Debian.
# quickstart  A user with sudo runs the quick start on the last commit, and then trains under
#             `caffe launch`. If CONFORMANCE names the conformance suite's folder, it runs too.
# readme      That user runs the README's two commands on the last commit.
# wheel       With nothing but Python, pip installs a wheel from dist/, and installed_wheel.sh tries
#             it. It needs a wheel for that release's Python.
#
# BASE_SYSTEM names a folder in which to keep the minimal Debian from one run to the next.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh
((EUID == 0)) || die 'debootstrap needs root' 'run it with sudo'
(($# > 1)) || die 'expected a release and a trial' 'give, for example: trixie quickstart'
release=$1
shift
make_scratch "${TMPDIR:-/tmp}"

# inside SYSTEM COMMAND... Its mounts and its processes end with it.
inside() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --mount --pid --fork sh -ec '
    mount --bind "$0" "$0" && mount -t proc proc "$0/proc"
    mount --rbind /dev "$0/dev" && mount --rbind /sys "$0/sys"
    chroot "$0" env -i PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive "$@"' "$@"
}

# as_newcomer SYSTEM COMMANDS runs them in a new user's clone of the last commit.
as_newcomer() {
  local system=$1
  inside "$system" useradd --create-home --shell /bin/bash newcomer
  echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >"$system/etc/sudoers.d/newcomer"
  git clone --quiet --no-hardlinks . "$system/home/newcomer/doppio"
  inside "$system" chown -R newcomer: /home/newcomer
  inside "$system" su --login newcomer --command "set -e; cd doppio; $2"
}

try_deb() {
  local system=$1
  cpack --config build/CPackConfig.cmake -B "$scratch/packages"
  data/mnist/get_fashion_mnist.sh
  cp -r "$scratch"/packages/doppio_*.deb data/mnist scripts/checks/train_lenet.sh "$system/opt"
  inside "$system" sh -ec 'apt-get update -qq
    apt-get install -y -qq --no-install-recommends /opt/doppio_*.deb >/dev/null
    caffe --version && /opt/train_lenet.sh /usr/share/doc/doppio/examples /opt/mnist'
}

try_quickstart() {
  local system=$1
  [[ -z ${CONFORMANCE:-} ]] || cp -rL "$CONFORMANCE" "$system/opt/conformance"
  # shellcheck disable=SC2016 # The user's shell expands these.
  as_newcomer "$system" 'scripts/quickstart.sh
    export PATH=$PWD/build/tools:$PATH
    LAUNCHER=caffe scripts/checks/train_lenet.sh "$PWD/examples" "$PWD/data/mnist"
    if [ -d /opt/conformance ]; then /opt/conformance/run build/tools/caffe -j 2; fi'
}

try_readme() {
  # shellcheck disable=SC2016 # The marks of a block of code.
  as_newcomer "$1" "$(sed -n '/^```sh/,/^```$/{/^```$/q;/^```/!p}' README.md)"
}

try_wheel() {
  local system=$1 tag wheels
  inside "$system" sh -ec 'apt-get update -qq
    apt-get install -y -qq --no-install-recommends python3-venv >/dev/null'
  tag=$(inside "$system" python3 -c 'import sys; print("cp%d%d" % sys.version_info[:2])')
  mapfile -t wheels < <(ls -t dist/doppio-*-"$tag"-manylinux*.whl)
  ((${#wheels[@]} > 0)) || die "dist/ has no wheel for $tag" 'run scripts/build_wheel.sh'
  data/mnist/get_fashion_mnist.sh
  cp -r "${wheels[0]}" data/mnist scripts/checks "$system/opt"
  inside "$system" /opt/checks/installed_wheel.sh "/opt/${wheels[0]##*/}" /opt/mnist
}

for trial in "$@"; do
  declare -F "try_$trial" >/dev/null ||
    die "there is no trial \"$trial\"" 'use deb, quickstart, readme or wheel'
done

base=${BASE_SYSTEM:-$scratch/base}
if [[ ! -e $base ]]; then
  debootstrap --variant=minbase --include=sudo "$release" "$scratch/new" \
    ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >/dev/null
  # It reaches the network as this machine does.
  cp /etc/hosts "$scratch/new/etc"
  mkdir -p "$scratch/new/usr/local/share"
  cp -rL /usr/local/share/ca-certificates "$scratch/new/usr/local/share"
  mv "$scratch/new" "$base"
fi
grep -qsx "VERSION_CODENAME=$release" "$base/usr/lib/os-release" ||
  die "$base does not hold Debian $release" 'set BASE_SYSTEM to a folder that does not exist yet'
for trial in "$@"; do
  echo "== $release: $trial"
  cp -a "$base" "$scratch/$trial"
  "try_$trial" "$scratch/$trial"
done
