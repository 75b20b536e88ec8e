optstep_add_test_library(optstep_test_training training.cpp)

optstep_add_test(api_test
  accumulation_test.cpp arguments_test.cpp averaging_test.cpp gradient_test.cpp loss_scale_test.cpp
  model_test.cpp notes_test.cpp options_test.cpp parts_test.cpp precision_test.cpp
  schedule_test.cpp sparse_test.cpp state_bits_test.cpp state_test.cpp)
target_link_libraries(api_test PRIVATE optstep_test_training)

optstep_add_test(living_test external_state_test.cpp living_model_test.cpp)
target_link_libraries(living_test PRIVATE optstep_test_training)

optstep_add_test(huge_tensor_test huge_tensor_test.cpp)
target_link_libraries(huge_tensor_test PRIVATE optstep_test_training)
set_tests_properties(huge_tensor_test PROPERTIES LABELS slow)
