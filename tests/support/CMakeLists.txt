add_library(optstep_test_arrays STATIC array.cpp handle.cpp random.cpp)
optstep_test_options(optstep_test_arrays)
optstep_optimize_test(optstep_test_arrays -O3)
target_include_directories(optstep_test_arrays PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(optstep_test_arrays PUBLIC optstep::optstep GTest::gmock)

add_library(optstep_test_support STATIC isa.cpp listing.cpp)
optstep_test_options(optstep_test_support)
target_link_libraries(optstep_test_support PUBLIC optstep_test_arrays)
target_precompile_headers(optstep_test_support PRIVATE <gmock/gmock.h> <gtest/gtest.h>
  <deque> <future> <valarray>)  # clang misreads these three of GCC 12's after a precompiled header
list(JOIN OPTSTEP_BUILT_ISAS " " isas)
set_property(SOURCE isa.cpp PROPERTY COMPILE_DEFINITIONS "OPTSTEP_BUILT_ISAS=\"${isas}\"")
