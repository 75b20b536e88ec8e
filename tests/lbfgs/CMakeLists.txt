optstep_add_test(lbfgs_test engine_test.cpp minimizer.cpp problems.cpp search_test.cpp)
target_link_libraries(lbfgs_test PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(lbfgs_test PRIVATE
  OPTSTEP_GOLDEN_FILE="${PROJECT_SOURCE_DIR}/tests/golden/lbfgs.json")
set_tests_properties(lbfgs_test PROPERTIES LABELS threads)
