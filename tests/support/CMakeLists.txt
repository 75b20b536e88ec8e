add_library(optstep_test_support STATIC array.cpp handle.cpp isa.cpp listing.cpp random.cpp)
optstep_test_options(optstep_test_support)
target_include_directories(optstep_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(optstep_test_support PUBLIC optstep::optstep GTest::gmock)
target_precompile_headers(optstep_test_support PRIVATE <gmock/gmock.h> <gtest/gtest.h>
  <deque> <future> <valarray>)  # clang misreads these three of GCC 12's after a precompiled header
list(JOIN OPTSTEP_BUILT_ISAS " " isas)
set_property(SOURCE isa.cpp PROPERTY COMPILE_DEFINITIONS "OPTSTEP_BUILT_ISAS=\"${isas}\"")
