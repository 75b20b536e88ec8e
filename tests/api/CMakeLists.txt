add_library(optstep_test_training STATIC training.cpp)
optstep_test_options(optstep_test_training)
target_link_libraries(optstep_test_training PUBLIC optstep_test_support)
target_precompile_headers(optstep_test_training REUSE_FROM optstep_test_support)

optstep_add_test(api_test
  accumulation_test.cpp arguments_test.cpp averaging_test.cpp gradient_test.cpp loss_scale_test.cpp
  model_test.cpp notes_test.cpp options_test.cpp parts_test.cpp precision_test.cpp
  schedule_test.cpp sparse_test.cpp state_bits_test.cpp state_test.cpp)
target_link_libraries(api_test PRIVATE optstep_test_training)
# Matchers take most of the time to compile, so the files share them and barely optimize them.
set_target_properties(api_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 7)
target_compile_options(api_test PRIVATE $<$<CONFIG:Release>:-Og>)

optstep_add_test(living_test external_state_test.cpp living_model_test.cpp)
target_link_libraries(living_test PRIVATE optstep_test_training)
set_target_properties(living_test PROPERTIES UNITY_BUILD ON)
target_compile_options(living_test PRIVATE $<$<CONFIG:Release>:-Og>)

optstep_add_test(huge_tensor_test huge_tensor_test.cpp)
target_link_libraries(huge_tensor_test PRIVATE optstep_test_training)
set_tests_properties(huge_tensor_test PROPERTIES LABELS slow)
