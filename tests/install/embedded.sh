#!/usr/bin/env bash
# Usage: embedded.sh configure | build ISA
# Takes the checkout into another project. `configure` checks that the host stays as it was;
# `build` compiles it all without optimization, where inline functions become symbols, and under a
# host's flags for speed.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
checkout=$(realpath "$consumer/../../..")

if [[ $1 == build ]]; then
  configure_consumer add_subdirectory -DCHECKOUT="$checkout" -DCMAKE_BUILD_TYPE=Debug \
    -DOPTSTEP_ISAS="$2" \
    -DCMAKE_CXX_FLAGS_DEBUG='-O0 -march=native -ffast-math' -DCMAKE_SHARED_LINKER_FLAGS=-Ofast
  cmake --build add_subdirectory --parallel "$(nproc)" --target shared static
  run_consumers add_subdirectory
  mapfile -t kernels < <(find . -path '*/optstep_kernels_*' -name '*.o')
  "$checkout/tests/abi/kernel_symbols.sh" "${kernels[@]}"
  exit
fi

for via in add_subdirectory FetchContent; do
  configure_consumer $via -DCHECKOUT="$checkout"
  for folder in tests examples; do
    [[ ! -e $via/optstep/$folder ]] || fail "$via adds the $folder"
  done
  grep -qx 'CMAKE_BUILD_TYPE:STRING=' $via/CMakeCache.txt || fail "$via sets the build type"
  if grep -E '^(BUILD_|CPACK_|CMAKE_INSTALL_LIBDIR)' $via/CMakeCache.txt; then
    fail "$via adds settings to the host"
  fi
  cmake --install $via --prefix "$work/installed"
  [[ ! -e installed ]] || fail "$via adds to what the host installs"
done
