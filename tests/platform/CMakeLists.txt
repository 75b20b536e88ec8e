optstep_add_test(system_test system_test.cpp)
target_link_libraries(system_test PRIVATE optstep_test_training)
target_compile_definitions(system_test PRIVATE
  SYSTEM_NAME="${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")

# What a build for another system runs. Its C program shows that the static library links.
if(CMAKE_CROSSCOMPILING)
  add_executable(static_consumer ../install/consumer/main.c)
  optstep_compile_options(static_consumer)
  target_link_libraries(static_consumer PRIVATE optstep::optstep_static)
  add_test(NAME static_consumer COMMAND static_consumer)
  add_custom_target(cross_tests)
  add_dependencies(cross_tests fixed_run_test static_consumer system_test)
endif()

# This one calls inside the library, which only the static one allows.
add_executable(team_test team_test.cpp)
optstep_test_options(team_test)
target_include_directories(team_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(team_test PRIVATE optstep::optstep_static GTest::gtest_main)
add_test(NAME team_test COMMAND team_test --gtest_brief=1)
set_tests_properties(team_test PROPERTIES LABELS threads)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  optstep_add_test(permissions_test permissions_test.cpp)
endif()

if(OPTSTEP_OPENMP AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  # The sanitizers need address space and threads of their own.
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
    optstep_add_test(thread_limit_test thread_limit_test.cpp)
    target_link_libraries(thread_limit_test PRIVATE optstep_test_training OpenMP::OpenMP_CXX)
    set_target_properties(thread_limit_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  endif()

  # A host that has neither OpenMP nor optstep until it loads them.
  add_library(openmp_plugin MODULE openmp_plugin.cpp)
  optstep_test_options(openmp_plugin)
  target_link_libraries(openmp_plugin PRIVATE OpenMP::OpenMP_CXX)
  add_executable(late_load_test late_load_test.cpp)
  optstep_test_options(late_load_test)
  add_dependencies(late_load_test optstep openmp_plugin)
  target_include_directories(late_load_test PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(late_load_test PRIVATE
    OPTSTEP_LIBRARY="$<TARGET_FILE:optstep>" OPENMP_PLUGIN="$<TARGET_FILE:openmp_plugin>")
  target_link_libraries(late_load_test PRIVATE GTest::gtest_main ${CMAKE_DL_LIBS})
  add_test(NAME late_load_test COMMAND late_load_test --gtest_brief=1)
endif()
