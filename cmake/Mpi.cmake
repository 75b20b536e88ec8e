# Whether to build liboptstep-mpi, and how to run its programs on this machine.

set(mpi_by_default OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED OPTSTEP_MPI)
  find_package(MPI QUIET COMPONENTS C)
  set(mpi_by_default ${MPI_C_FOUND})
endif()
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED OPTSTEP_MPI AND NOT mpi_by_default)
  # Not cached, so that MPI is found once it has been installed.
  message(STATUS "optstep: no MPI (libopenmpi-dev), so no liboptstep-mpi")
  return()
endif()
option(OPTSTEP_MPI "Build liboptstep-mpi" ${mpi_by_default})
if(OPTSTEP_MPI)
  find_package(MPI REQUIRED COMPONENTS C)
endif()

# optstep_add_mpi_test(name ranks command...)
function(optstep_add_mpi_test name ranks)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/mpi/mpirun.sh ${ranks} ${ARGN})
  set_tests_properties(${name} PROPERTIES
    LABELS mpi TIMEOUT 300 PROCESSORS ${ranks} ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE}")
endfunction()
