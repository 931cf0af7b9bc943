#!/bin/sh
# Stands in the place of each program of a bundle, and starts it with the bundle's libraries. The
# machine's own programs, such as Python, must not see those, so `run` cannot set this for all.
root=${DOPPIO_BUNDLE:?start this through the run script of the bundle}

export LD_LIBRARY_PATH="$root/build/src:$root/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# Distributions compile in absolute paths, which a new prefix alone does not move.
export OPAL_PREFIX="$root" OPAL_BINDIR="$root/bin" OPAL_SYSCONFDIR="$root/etc"
export OPAL_LIBDIR="$root/lib" OPAL_PKGLIBDIR="$root/lib/openmpi"
export OPAL_PKGDATADIR="$root/share/openmpi"
export PMIX_INSTALL_PREFIX="$root" PMIX_PREFIX="$root" PMIX_SYSCONFDIR="$root/etc"
export PMIX_PKGLIBDIR="$root/lib/pmix" PMIX_PKGDATADIR="$root/share/pmix"
export HWLOC_PLUGINS_PATH="$root/lib/hwloc"
exec "$root/libexec/${0##*/}" "$@"
