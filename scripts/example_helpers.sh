# shellcheck shell=bash
# Sourced by the scripts that fetch data and run the examples, from the repository's root.

# die CAUSE FIX
die() {
  printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
  exit 1
}

# need_tool NAME
need_tool() {
  [[ -x build/tools/$1 ]] ||
    die "build/tools/$1 is not built" 'run: cmake --preset release && cmake --build build'
}

# make_scratch PARENT sets $scratch to a new folder that goes when the script ends. Files are
# checked there and then renamed, so one that has its real name is whole.
make_scratch() {
  scratch=$(mktemp -d "$1/download.partial-XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
}

# download URL FILE FIX
download() {
  echo "Downloading $1"
  curl --fail --location --retry 3 --connect-timeout 30 --progress-bar --output "$2" "$1" ||
    die "cannot download $1" "$3"
}

# has_md5 FILE SUM
has_md5() { [[ -f $1 && $(md5sum <"$1") == "$2 "* ]]; }
