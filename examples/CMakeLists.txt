set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(quickstart_c quickstart.c)
add_executable(quickstart_cpp quickstart.cpp)
add_executable(curve_fit curve_fit.c)
add_executable(valley valley.cpp)
add_executable(gaussians gaussians.cpp)
foreach(target gaussians quickstart_c quickstart_cpp curve_fit valley)
  optstep_compile_options(${target})
  target_link_libraries(${target} PRIVATE optstep::optstep)
endforeach()
# They show the oldest standards that the headers serve.
set_target_properties(quickstart_c quickstart_cpp curve_fit PROPERTIES C_STANDARD 99 CXX_STANDARD 17)
target_link_libraries(curve_fit PRIVATE m)

add_library(example_plot STATIC plot/plot.cpp)
optstep_compile_options(example_plot)
target_include_directories(example_plot PUBLIC plot)
target_link_libraries(valley PRIVATE example_plot)

# Its build directory has another name, which leaves this one to the executable.
add_subdirectory(fashion_mnist fashion_mnist_build)

if(OPTSTEP_MPI)
  add_subdirectory(mpi)
endif()
