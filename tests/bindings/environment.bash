# Sourced by the tests of a binding. It points pkg-config at the install in OPTSTEP_PREFIX, and
# names in OPTSTEP_REFERENCE a file of the bits that C gives.

pc_file=$(find "${OPTSTEP_PREFIX:?must name an installed optstep}" -name optstep.pc -print -quit)
PKG_CONFIG_PATH=$(realpath "$(dirname "${pc_file:?is not in OPTSTEP_PREFIX}")")
export PKG_CONFIG_PATH

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

export OPTSTEP_REFERENCE=$scratch/reference.f32
read -ra flags < <(pkg-config --cflags --libs optstep)
cc -std=c99 -Wall -Wextra -Werror tests/bindings/reference.c "${flags[@]}" -o "$scratch/reference"
LD_LIBRARY_PATH=$(pkg-config --variable=libdir optstep) "$scratch/reference" >"$OPTSTEP_REFERENCE"
