#!/usr/bin/env bash
# Usage: installed.sh BUILD_FOLDER LIBDIR MPICC
# Installs both libraries, moves the tree, and builds the quickstart with pkg-config and CMake.
root=$(realpath "$(dirname "$0")/../..")
# shellcheck source=tests/install/common.sh
source "$root/tests/install/common.sh"
quickstart=$root/examples/mpi/quickstart_mpi.c

for component in liboptstep{,-mpi}{1,-dev}; do
  cmake --install "$1" --prefix "$work/installed" --component "$component"
done
mv installed moved
diff <(grep -oP '^OPT_API .*?\Kopt_\w+(?=\()' "$root/include/optstep/opt_mpi.h" | sort) \
  <(nm --dynamic --defined-only "moved/$2/liboptstep-mpi.so" | grep -oP ' T \K[^@]+' | sort)

# shellcheck disable=SC2046 # Split as in a user's command.
"$3" -o by_pkg_config "$quickstart" \
  $(PKG_CONFIG_PATH=$work/moved/$2/pkgconfig pkg-config --cflags --libs optstep-mpi)

cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 4.4)
project(consumer C)
find_package(optstep-mpi REQUIRED)
foreach(library optstep_mpi optstep_mpi_static)
  add_executable(\${library} "$quickstart")
  target_link_libraries(\${library} optstep::\${library})
endforeach()
END
cmake -B build -DCMAKE_PREFIX_PATH="$work/moved" --log-level=WARNING
cmake --build build

for program in ./by_pkg_config build/optstep_mpi build/optstep_mpi_static; do
  [[ $("$root/tests/mpi/mpirun.sh" 2 $program) == 'w = 0.50' ]] || fail "$program"
done
