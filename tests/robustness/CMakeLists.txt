optstep_add_test_library(optstep_test_random_calls random_calls.cpp)
target_link_libraries(optstep_test_random_calls PUBLIC optstep_test_training)

optstep_add_test(robustness_test float_mode_test.cpp process_test.cpp random_calls_test.cpp)
target_link_libraries(robustness_test PRIVATE optstep_test_random_calls)

optstep_add_test(threads_test threads_test.cpp)
target_link_libraries(threads_test PRIVATE optstep_test_training)
set_tests_properties(threads_test PROPERTIES LABELS threads)

# ThreadSanitizer's runtime does not let a program replace operator new.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  optstep_add_test(allocation_test allocation_test.cpp allocator.cpp)
  target_link_libraries(allocation_test PRIVATE optstep_test_training)
endif()

add_executable(unload_test unload_test.cpp)
optstep_test_options(unload_test)
add_dependencies(unload_test optstep)
target_include_directories(unload_test PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(unload_test PRIVATE OPTSTEP_LIBRARY="$<TARGET_FILE:optstep>")
target_link_libraries(unload_test PRIVATE GTest::gtest_main ${CMAKE_DL_LIBS})
add_test(NAME unload_test COMMAND unload_test --gtest_brief=1)
