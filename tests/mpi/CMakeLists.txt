# It has its own copy of the communicator, with which it can choose the size of a piece.
add_executable(mpi_test
  failure_test.cpp huge_test.cpp main.cpp share_test.cpp step_test.cpp world.cpp
  ${PROJECT_SOURCE_DIR}/src/mpi/communicator.cpp)
optstep_test_options(mpi_test)
target_include_directories(mpi_test PRIVATE ${PROJECT_SOURCE_DIR}/capi ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(mpi_test PRIVATE optstep_test_support optstep::optstep_mpi)
target_precompile_headers(mpi_test PRIVATE <gmock/gmock.h> <gtest/gtest.h>)

foreach(ranks 1 2 3 4)
  optstep_add_mpi_test(mpi_test_${ranks} ${ranks}
    $<TARGET_FILE:mpi_test> --gtest_brief=1 --gtest_filter=-Huge.*)
endforeach()

optstep_add_mpi_test(mpi_huge_test 2 $<TARGET_FILE:mpi_test> --gtest_filter=Huge.*)
set_tests_properties(mpi_huge_test PROPERTIES
  LABELS slow RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
