optstep_add_test(golden_test golden_test.cpp)
target_link_libraries(golden_test PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(golden_test PRIVATE
  OPTSTEP_GOLDEN_FILE="${CMAKE_CURRENT_SOURCE_DIR}/golden.json")
