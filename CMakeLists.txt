cmake_minimum_required(VERSION 3.22)

# The header states the version.
file(STRINGS include/optstep/opt.h version REGEX "^#define OPT_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(optstep VERSION ${version} LANGUAGES C CXX
        DESCRIPTION "Neural-network optimizers behind a stable C ABI")

# What needs more packages than the library does is off until asked for.
option(OPTSTEP_BUILD_TESTS "Build the tests" OFF)
option(OPTSTEP_BUILD_EXAMPLES "Build the examples" OFF)
option(OPTSTEP_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(OPTSTEP_BUILD_FUZZERS "Build the libFuzzer targets (needs clang)" OFF)
option(OPTSTEP_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(OPTSTEP_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/CompileOptions.cmake)
include(cmake/Isas.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Libraries.cmake)
include(cmake/Mpi.cmake)
add_subdirectory(src)
add_subdirectory(capi)

set(OPTSTEP_KERNEL_OBJECTS ${OPTSTEP_CORE_OBJECTS})
list(FILTER OPTSTEP_KERNEL_OBJECTS INCLUDE REGEX "^optstep_kernels_")
include(cmake/Sanitizers.cmake)

if(OPTSTEP_BUILD_TESTS OR OPTSTEP_BUILD_FUZZERS)
  enable_testing()
elseif(PROJECT_IS_TOP_LEVEL)
  message(STATUS "optstep: the tests are off; -DOPTSTEP_BUILD_TESTS=ON adds them")
endif()
if(OPTSTEP_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(OPTSTEP_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(OPTSTEP_BUILD_BENCHMARKS)
  add_subdirectory(tests/bench)
endif()
if(OPTSTEP_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()

if(PROJECT_IS_TOP_LEVEL AND OPTSTEP_INSTALL)
  include(cmake/Packages.cmake)
endif()
