add_test(NAME doc_snippets COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
                                   -P ${CMAKE_CURRENT_SOURCE_DIR}/doc_snippets.cmake)
add_test(NAME doc_code COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}
                               -DCOMPILER_c=${CMAKE_C_COMPILER} -DCOMPILER_cpp=${CMAKE_CXX_COMPILER}
                               -P ${CMAKE_CURRENT_SOURCE_DIR}/doc_code.cmake)

foreach(quickstart quickstart_c quickstart_cpp)
  add_test(NAME ${quickstart} COMMAND ${quickstart})
  set_tests_properties(${quickstart} PROPERTIES PASS_REGULAR_EXPRESSION "^y = 2.00 x \\+ 1.00\n$")
endforeach()

add_test(NAME curve_fit COMMAND curve_fit)
set_tests_properties(curve_fit PROPERTIES PASS_REGULAR_EXPRESSION
  "^y = 2.000000 exp.-0.500000 t. cos.3.000000 t. . 1.000000, after [1-9][0-9] evaluations\n$")

add_test(NAME gaussians COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gaussians.sh $<TARGET_FILE:gaussians>)

optstep_add_test(examples_test command_test.cpp dataset_test.cpp network_test.cpp plot_test.cpp
                 stored_array_test.cpp)
find_package(ZLIB REQUIRED)
target_link_libraries(examples_test PRIVATE fashion_mnist_training example_plot ZLIB::ZLIB)
add_dependencies(examples_test fashion_mnist valley)
set_tests_properties(examples_test PROPERTIES ENVIRONMENT "OPENBLAS_NUM_THREADS=1;\
EXAMPLES=$<TARGET_FILE_DIR:fashion_mnist>;DOCS=${PROJECT_SOURCE_DIR}/docs")

# The whole default run, to 89% or more.
add_test(NAME fashion_mnist_default COMMAND fashion_mnist)
set_tests_properties(fashion_mnist_default PROPERTIES LABELS slow
                     ENVIRONMENT OPENBLAS_NUM_THREADS=1  # more would spin beside other tests
                     PASS_REGULAR_EXPRESSION "epoch 10 [^\n]* accuracy (89|9[0-9])\\.")
