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

# UBSan's pointer checks keep every vector in memory, which multiplies the kernels' build time.
# ASan, and the tests' guard pages, watch those pointers instead.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=[a-z,]*undefined")
  foreach(kernels IN LISTS OPTSTEP_KERNEL_OBJECTS)
    target_compile_options(${kernels} PRIVATE
      -fno-sanitize=alignment,null,object-size,pointer-overflow)
  endforeach()
  # Programs in C need the C++ part of its runtime too.
  target_link_libraries(optstep INTERFACE
    "$<$<LINK_LANG_AND_ID:C,Clang>:-fsanitize-link-c++-runtime;stdc++>")
endif()

# clang 14 crashes on AVX-512 masks under ASan. The same source is watched as SSE2 and AVX2.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address" AND TARGET optstep_kernels_rules_avx512)
  target_compile_options(optstep_kernels_rules_avx512 PRIVATE -fno-sanitize=all)
endif()
