# ThreadSanitizer's runtime does not let a program replace operator new.
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  return()
endif()

# These build as C++17, the oldest standard that opt.hpp serves, so they do without tests/support.
add_library(cpp_wrapper_test OBJECT wrapper_test.cpp)
add_executable(cpp_test step_test.cpp ../robustness/allocator.cpp)
target_include_directories(cpp_test PRIVATE ..)
foreach(target cpp_wrapper_test cpp_test)
  optstep_test_options(${target})
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17)
  target_link_libraries(${target} PRIVATE optstep::optstep GTest::gmock_main)
endforeach()
target_link_libraries(cpp_test PRIVATE cpp_wrapper_test)

add_test(NAME cpp_test COMMAND cpp_test --gtest_brief=1)
add_test(NAME cpp_covers_c_api
         COMMAND ${CMAKE_COMMAND} -DINCLUDE_DIR=${PROJECT_SOURCE_DIR}/include -DNM=${CMAKE_NM}
                 -DOBJECT=$<TARGET_OBJECTS:cpp_wrapper_test>
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/covers_c_api.cmake)
