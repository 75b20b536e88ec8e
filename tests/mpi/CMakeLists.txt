# It has its own copy of the communicator, with which it can choose the size of a piece.
add_executable(mpi_test
  checkpoint_test.cpp failure_test.cpp huge_test.cpp main.cpp share_test.cpp step_test.cpp world.cpp
  ${PROJECT_SOURCE_DIR}/src/shard/mpi_transport.cpp ${PROJECT_SOURCE_DIR}/src/platform/affinity.cpp)
optstep_test_options(mpi_test)
target_include_directories(mpi_test PRIVATE ${PROJECT_SOURCE_DIR}/capi ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mpi_test PRIVATE optstep_test_support optstep::optstep_mpi)

# ThreadSanitizer's runtime does not let a program replace operator new.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  target_sources(mpi_test PRIVATE allocation_test.cpp ../robustness/allocator.cpp)
  # MPI's own calls of calloc are not ours to count or to refuse.
  target_compile_definitions(mpi_test PRIVATE OPTSTEP_LEAVE_CALLOC)
  # Its thousands of votes would crawl with more ranks than cores.
  optstep_add_mpi_test(mpi_allocation_test ${OPTSTEP_MPIRUN} 2
    $<TARGET_FILE:mpi_test> --gtest_brief=1 --gtest_filter=Allocation*)
endif()

foreach(ranks 1 2 3 4)
  optstep_add_mpi_test(mpi_test_${ranks} ${OPTSTEP_MPIRUN} ${ranks}
    $<TARGET_FILE:mpi_test> --gtest_brief=1 --gtest_filter=-Huge.*:Killed.*:Allocation*)
endforeach()

optstep_add_mpi_test(mpi_killed_save
  ${CMAKE_CURRENT_SOURCE_DIR}/killed_save.sh $<TARGET_FILE:mpi_test>)

optstep_add_mpi_test(mpi_huge_test ${OPTSTEP_MPIRUN} 2 $<TARGET_FILE:mpi_test> --gtest_filter=Huge.*)
set_tests_properties(mpi_huge_test PROPERTIES
  LABELS slow RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")

if(OPTSTEP_BUILD_EXAMPLES)
  optstep_add_mpi_test(mpi_example
    ${CMAKE_CURRENT_SOURCE_DIR}/example.sh $<TARGET_FILE:fashion_mnist_mpi>)
endif()
if(OPTSTEP_INSTALL)
  optstep_add_mpi_test(mpi_installed ${CMAKE_CURRENT_SOURCE_DIR}/installed.sh
    ${PROJECT_BINARY_DIR} "${CMAKE_INSTALL_LIBDIR}" ${MPI_C_COMPILER})
  set_tests_properties(mpi_installed PROPERTIES LABELS "mpi;packaging")
endif()
