if(NOT OPTSTEP_BUILD_TESTS OR NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "OPTSTEP_BUILD_FUZZERS needs clang and OPTSTEP_BUILD_TESTS")
endif()

# optstep_add_fuzzer(name source...): a libFuzzer executable, and a short seeded run of it as a
# ctest entry labelled `fuzz`. Run the executable itself, with -max_total_time=600, for a long one.
function(optstep_add_fuzzer name)
  add_executable(${name} ${ARGN})
  optstep_compile_options(${name})
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name} PRIVATE optstep_test_support)
  add_test(NAME ${name}
           COMMAND ${name} -seed=1 -max_total_time=20 -max_len=4096 -len_control=0 -verbosity=0)
  set_tests_properties(${name} PROPERTIES LABELS fuzz)
endfunction()

# A run has a fixed time, so these decide how many inputs it tries.
optstep_optimize_test(optstep_test_random_calls -O1)
optstep_optimize_test(optstep_checkpoint_support -O1)

optstep_add_fuzzer(builder_fuzzer builder_fuzzer.cpp)
target_link_libraries(builder_fuzzer PRIVATE optstep_test_random_calls)

optstep_add_fuzzer(checkpoint_fuzzer checkpoint_fuzzer.cpp)
target_link_libraries(checkpoint_fuzzer PRIVATE optstep_checkpoint_support)
