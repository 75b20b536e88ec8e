find_package(benchmark REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_executable(optstep_bench
  checkpoint_tables.cpp feature_tables.cpp living_tables.cpp main.cpp model.cpp model_tables.cpp
  reference.cpp step_tables.cpp table.cpp)
optstep_compile_options(optstep_bench)
target_link_libraries(optstep_bench PRIVATE optstep::optstep benchmark::benchmark OpenMP::OpenMP_CXX)

# The plain loops get the best that this machine has.
set(native -O3 -ffp-contract=fast -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  list(APPEND native -march=native -mprefer-vector-width=512)
endif()
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS "${native}")

find_library(LBFGS_LIBRARY lbfgs REQUIRED)
add_library(lbfgs_steps MODULE lbfgs_steps.c)
optstep_compile_options(lbfgs_steps)
set_target_properties(lbfgs_steps PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(lbfgs_steps PRIVATE optstep::optstep ${LBFGS_LIBRARY})

if(OPTSTEP_MPI)
  add_library(mpi_steps MODULE mpi_steps.c)
  optstep_compile_options(mpi_steps)
  target_link_libraries(mpi_steps PRIVATE optstep::optstep_mpi)
endif()
