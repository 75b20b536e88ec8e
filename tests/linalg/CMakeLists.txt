# This calls inside the library, which only the static one allows.
add_executable(linalg_test decomposition_test.cpp newton_schulz_test.cpp product_test.cpp
               ../support/random.cpp)
optstep_test_options(linalg_test)
optstep_optimize_test(linalg_test -O1)
target_include_directories(linalg_test PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(linalg_test PRIVATE optstep::optstep_static GTest::gtest_main)
add_test(NAME linalg_test COMMAND linalg_test --gtest_brief=1)
set_tests_properties(linalg_test PROPERTIES LABELS threads)
