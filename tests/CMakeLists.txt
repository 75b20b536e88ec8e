set(OPTSTEP_GOOGLETEST_SOURCE "" CACHE PATH
    "GoogleTest sources to build in place of the installed library, as a cross build needs")
if(OPTSTEP_GOOGLETEST_SOURCE)
  add_subdirectory(${OPTSTEP_GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest CONFIG REQUIRED)
endif()

# Unoptimized, because tests take longer to compile than to run; no contraction so that their inputs
# have the same bits on every platform.
function(optstep_test_options target)
  optstep_compile_options(${target})
  target_compile_options(${target} PRIVATE -O0 -ffp-contract=off)
  # It is the library that ASan should watch, and opt.hpp. The other tests would take twice as long.
  # TSan must see the tests' own threads, but not the loops that make and hash their arrays.
  if((CMAKE_CXX_FLAGS MATCHES "-fsanitize=address" AND NOT target MATCHES "^cpp_")
     OR (CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread" AND target MATCHES "_(arrays|rule_support)$"))
    target_compile_options(${target} PRIVATE -fno-sanitize=all)
  endif()
endfunction()

# For the few targets whose own loops are long. A build for another system runs too little to gain.
function(optstep_optimize_test target level)
  if(NOT CMAKE_CROSSCOMPILING)
    target_compile_options(${target} PRIVATE ${level})
    set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
  endif()
endfunction()

# A library that tests share, with the same precompiled headers as they.
function(optstep_add_test_library name)
  add_library(${name} STATIC ${ARGN})
  optstep_test_options(${name})
  target_link_libraries(${name} PUBLIC optstep_test_support)
  target_precompile_headers(${name} REUSE_FROM optstep_test_support)
endfunction()

# optstep_add_test(name source...): a GoogleTest executable and one ctest entry, both called `name`.
# A test that adds compiler flags of its own must set DISABLE_PRECOMPILE_HEADERS on itself.
function(optstep_add_test name)
  add_executable(${name} ${ARGN})
  optstep_test_options(${name})
  target_link_libraries(${name} PRIVATE optstep_test_support GTest::gmock_main)
  target_precompile_headers(${name} REUSE_FROM optstep_test_support)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

# clang-tidy looks for its settings beside the files that join each target into one.
configure_file(.clang-tidy .clang-tidy COPYONLY)

add_subdirectory(support)
add_subdirectory(golden)
add_subdirectory(linalg)
add_subdirectory(rules)
add_subdirectory(api)
add_subdirectory(lbfgs)
add_subdirectory(platform)
add_subdirectory(cpp)

# The rest use Linux's calls and tools.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  return()
endif()
add_subdirectory(checkpoint)
add_subdirectory(robustness)
add_subdirectory(abi)
if(OPTSTEP_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(OPTSTEP_INSTALL AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(install)
endif()
if(OPTSTEP_MPI)
  add_subdirectory(mpi)
endif()
