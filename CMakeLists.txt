cmake_minimum_required(VERSION 3.22)
project(optstep VERSION 1.0.0 LANGUAGES C CXX
        DESCRIPTION "Neural-network optimizers behind a stable C ABI")

option(OPTSTEP_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(OPTSTEP_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(OPTSTEP_OPENMP "Use OpenMP threads" ON)
option(OPTSTEP_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/CompileOptions.cmake)
add_subdirectory(src)
add_subdirectory(capi)

if(OPTSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
