# Whether to build liboptstep-mpi, and how to run its programs on this machine.

if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED OPTSTEP_MPI)
  if(CMAKE_CROSSCOMPILING)
    return()  # the MPI that would be found is this machine's
  endif()
  find_package(MPI QUIET COMPONENTS C)
  if(NOT MPI_C_FOUND)
    # The option is left out of the cache, so that MPI is found once it has been installed.
    message(STATUS "optstep: no MPI (libopenmpi-dev), so no liboptstep-mpi")
    return()
  endif()
endif()
option(OPTSTEP_MPI "Build liboptstep-mpi" ${PROJECT_IS_TOP_LEVEL})
if(OPTSTEP_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
endif()

set(OPTSTEP_MPIRUN ${PROJECT_SOURCE_DIR}/tests/mpi/mpirun.sh)

# optstep_add_mpi_test(name command...), where the command uses OPTSTEP_MPIRUN.
function(optstep_add_mpi_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    LABELS mpi TIMEOUT 900 PROCESSORS 2 ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE}")
endfunction()
