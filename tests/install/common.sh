# shellcheck shell=bash
# Sourced by the tests in this folder. Each works in $work, which goes when it ends.
set -euo pipefail
unset LD_LIBRARY_PATH PKG_CONFIG_PATH DESTDIR CMAKE_BUILD_TYPE

consumer=$(realpath "$(dirname "${BASH_SOURCE[0]}")/consumer")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Runs the programs `shared` and `static` of a folder, and checks that each is what it says.
run_consumers() {
  "$1/shared"
  "$1/static"
  [[ $(readelf -d "$1/shared") == *'[liboptstep.so.1]'* ]] || fail "shared does not load the library"
  [[ $(readelf -d "$1/static") != *'[liboptstep'* ]] || fail "static loads the library"
}

configure_consumer() {
  cmake -S "$consumer" -B "$1" -DVIA="$1" --log-level=WARNING "${@:2}"
}

# Builds and runs the consumer against an installed library: with the pkg-config of the
# environment, and with CMake, which gets the arguments.
use_installed() {
  local compile=("${CC:-cc}" -std=c99 -pedantic-errors -Wall -Wextra -Werror "$consumer/main.c")
  # shellcheck disable=SC2046 # Split as in a user's command.
  "${compile[@]}" -o shared $(pkg-config --cflags --libs optstep)
  # shellcheck disable=SC2046
  "${compile[@]}" -o static $(pkg-config --static --cflags --libs optstep |
    sed 's/-loptstep/-l:liboptstep.a/')
  run_consumers .

  configure_consumer find_package "$@"
  cmake --build find_package
  run_consumers find_package
}
