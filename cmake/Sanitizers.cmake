# Adjusts the library's targets in builds that are instrumented.

# The fuzzers are guided by all but the kernels, whose loops would only slow them.
if(OPTSTEP_BUILD_FUZZERS)
  target_compile_options(optstep_capi PRIVATE -fsanitize=fuzzer-no-link)
  foreach(target IN LISTS OPTSTEP_CORE_OBJECTS)
    if(NOT target IN_LIST OPTSTEP_KERNEL_OBJECTS)
      target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    endif()
  endforeach()
  target_link_options(optstep INTERFACE -fsanitize=fuzzer-no-link)
  target_link_options(optstep_static INTERFACE -fsanitize=fuzzer-no-link)
endif()

# UBSan keeps every vector in memory, which multiplies the kernels' build time. ASan, and the
# tests' guard pages, watch their pointers instead.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*undefined")
  foreach(kernels IN LISTS OPTSTEP_KERNEL_OBJECTS)
    target_compile_options(${kernels} PRIVATE -fno-sanitize=undefined)
  endforeach()
  # Programs in C need the C++ part of its runtime too.
  target_link_libraries(optstep INTERFACE
    "$<$<LINK_LANG_AND_ID:C,Clang>:-fsanitize-link-c++-runtime;stdc++>")
endif()
