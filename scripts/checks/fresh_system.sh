#!/usr/bin/env bash
# Makes a minimal Debian 12 with debootstrap. In one copy of it, apt installs the .deb, which must
# bring all that it needs to train. In another, a user with sudo runs the README's two commands on
# the last commit. It needs root, and a build of the tools in build/.
#
#   [DEBIAN_MIRROR=URL] scripts/checks/fresh_system.sh [deb] [readme]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
source scripts/common/helpers.sh
((EUID == 0)) || die 'debootstrap needs root' 'run it with sudo'
(($# > 0)) || set -- deb readme
make_scratch "${TMPDIR:-/tmp}"

# inside SYSTEM COMMAND... Its mounts and its processes end with it.
inside() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --mount --pid --fork sh -ec '
    mount --bind "$0" "$0" && mount -t proc proc "$0/proc"
    mount --rbind /dev "$0/dev" && mount --rbind /sys "$0/sys"
    chroot "$0" env -i PATH=/usr/sbin:/usr/bin HOME=/root DEBIAN_FRONTEND=noninteractive "$@"' "$@"
}

try_deb() {
  local system=$1
  cpack --config build/CPackConfig.cmake -B "$scratch/packages"
  data/mnist/get_fashion_mnist.sh
  cp -r "$scratch"/packages/doppio_*.deb data/mnist scripts/checks/train_lenet.sh "$system/opt"
  inside "$system" sh -ec 'apt-get update -qq
    apt-get install -y -qq --no-install-recommends /opt/doppio_*.deb >/dev/null
    caffe --version && /opt/train_lenet.sh /usr /opt/mnist'
}

try_readme() {
  local system=$1 commands
  # shellcheck disable=SC2016 # The marks of a block of code.
  commands=$(sed -n '/^```sh/,/^```$/{/^```$/q;/^```/!p}' README.md)
  inside "$system" useradd --create-home newcomer
  echo 'newcomer ALL=(ALL) NOPASSWD: ALL' >"$system/etc/sudoers.d/newcomer"
  git clone --quiet --no-hardlinks . "$system/home/newcomer/doppio"
  inside "$system" chown -R newcomer: /home/newcomer
  inside "$system" su --login newcomer --command "set -e; cd doppio; $commands"
}

debootstrap --variant=minbase --include=sudo bookworm "$scratch/base" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >/dev/null
# It reaches the network as this machine does.
cp /etc/hosts "$scratch/base/etc"
mkdir -p "$scratch/base/usr/local/share"
cp -rL /usr/local/share/ca-certificates "$scratch/base/usr/local/share"
for trial in "$@"; do
  declare -F "try_$trial" >/dev/null || die "there is no trial \"$trial\"" 'use deb or readme'
  echo "== $trial"
  cp -a "$scratch/base" "$scratch/$trial"
  "try_$trial" "$scratch/$trial"
done
