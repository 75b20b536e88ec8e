find_package(CLI11 CONFIG REQUIRED)

add_executable(quickstart_mpi quickstart_mpi.c)
add_executable(fashion_mnist_mpi fashion_mnist_mpi.cpp)
target_link_libraries(fashion_mnist_mpi PRIVATE fashion_mnist_model CLI11::CLI11)
foreach(target quickstart_mpi fashion_mnist_mpi)
  optstep_compile_options(${target})
  target_link_libraries(${target} PRIVATE optstep::optstep_mpi)
endforeach()
target_compile_options(fashion_mnist_mpi PRIVATE -O0)  # as for fashion_mnist
set_target_properties(quickstart_mpi PROPERTIES C_STANDARD 99)
