optstep_add_test_library(optstep_checkpoint_support document.cpp trainer.cpp)
target_include_directories(optstep_checkpoint_support SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(optstep_checkpoint_support PRIVATE nlohmann_json::nlohmann_json)

optstep_add_test(checkpoint_test damage_test.cpp file_test.cpp matching_test.cpp resume_test.cpp)
target_link_libraries(checkpoint_test PRIVATE optstep_checkpoint_support)
target_compile_definitions(checkpoint_test PRIVATE CHECKPOINTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
set_tests_properties(checkpoint_test PROPERTIES LABELS threads)

# ThreadSanitizer's runtime does not let a program replace operator new.
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  optstep_add_test(checkpoint_allocation_test allocation_test.cpp ../robustness/allocator.cpp)
  target_link_libraries(checkpoint_allocation_test PRIVATE optstep_checkpoint_support)
endif()
