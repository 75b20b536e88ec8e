optstep_add_test_library(optstep_rule_support digest.cpp formats.cpp reference/classical.cpp
  reference/elementwise.cpp reference/matrix.cpp reference/reducing.cpp reference/reference.cpp
  scenario.cpp)
optstep_optimize_test(optstep_rule_support -O2)
target_include_directories(optstep_rule_support SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(optstep_rule_support PUBLIC OPTSTEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

optstep_add_test(rules_test bounds_test.cpp box_test.cpp cautious_test.cpp drift_test.cpp
                 extreme_options_test.cpp manual_test.cpp matrix_test.cpp numerics_test.cpp
                 reference_test.cpp)
optstep_add_test(long_run_test long_run_test.cpp)
optstep_add_test(same_bits_test same_bits_test.cpp)
optstep_add_test(fixed_run_test fixed_run_test.cpp)
foreach(test rules_test long_run_test same_bits_test fixed_run_test)
  target_link_libraries(${test} PRIVATE optstep_rule_support)
endforeach()
optstep_optimize_test(rules_test -O1)
optstep_optimize_test(long_run_test -O1)
set_tests_properties(same_bits_test PROPERTIES LABELS threads)
add_test(NAME longer_run_test COMMAND long_run_test --gtest_brief=1)
set_tests_properties(longer_run_test PROPERTIES LABELS slow ENVIRONMENT OPTSTEP_LONG_RUN=slow)

add_custom_target(update_expected
  COMMAND ${CMAKE_COMMAND} -E env OPTSTEP_UPDATE=1 $<TARGET_FILE:fixed_run_test> --gtest_brief=1
  COMMAND ${CMAKE_COMMAND} -E env OPTSTEP_UPDATE=1 $<TARGET_FILE:rules_test> --gtest_filter=Manual.*
  COMMENT "Rewriting tests/rules/fixed_run*.txt and the tables in docs/rules.md"
  VERBATIM)
