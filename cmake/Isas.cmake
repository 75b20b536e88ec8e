# The instruction sets that kernels are built for.
#
#   OPTSTEP_BUILT_ISAS        their names, best last
#   OPTSTEP_ISA_FLAGS_<name>  the compiler flags of each
#   OPTSTEP_BASELINE_FLAGS    those of all other code

include(CheckCXXCompilerFlag)
include(CheckCXXSourceCompiles)

if(CMAKE_CXX_BYTE_ORDER STREQUAL BIG_ENDIAN)
  message(FATAL_ERROR "optstep needs a little-endian CPU, as its 16-bit formats and files do")
endif()
list(LENGTH CMAKE_OSX_ARCHITECTURES architectures)
if(architectures GREATER 1)
  message(FATAL_ERROR "Each CPU has its own kernels: build optstep for each, and join them with lipo")
endif()

# The compiler is asked, since CMAKE_SYSTEM_PROCESSOR does not follow -m32 or -arch.
function(optstep_target_has out condition)
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles("#if ${condition}\nint main() {}\n#else\n#error\n#endif" ${out})
endfunction()
optstep_target_has(OPTSTEP_IS_X86_64 "defined(__x86_64__)")

set(OPTSTEP_BASELINE_FLAGS "")
if(OPTSTEP_IS_X86_64)
  set(usual_isas sse2 avx2 avx512)
  if(APPLE)
    # macOS turns AVX-512 on only once a thread has used it, so the CPU cannot be asked.
    list(REMOVE_ITEM usual_isas avx512)
  endif()
  # -march undoes a host's -march, but not its -mavx2; so each set also turns off the next above.
  check_cxx_compiler_flag(-march=x86-64 OPTSTEP_HAS_MARCH)  # zig spells it otherwise
  set(plain $<$<BOOL:${OPTSTEP_HAS_MARCH}>:-march=x86-64> -mfpmath=sse)
  set(OPTSTEP_BASELINE_FLAGS ${plain} -mno-sse3)
  if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # On Windows GCC spills wide registers as if the stack were aligned for them, and it is not.
    list(APPEND plain -Wa,-muse-unaligned-vector-move)
  endif()
  set(OPTSTEP_ISA_FLAGS_sse2 ${OPTSTEP_BASELINE_FLAGS})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT APPLE)
    # Skylake to Cascade Lake decode a loop again on every turn if one of its jumps meets a 32-byte
    # boundary. That costs the general loops up to a third of their time.
    list(APPEND plain -Wa,-mbranches-within-32B-boundaries)
  endif()
  # Haswell lacks prefetchw, and runs it as a no-op.
  set(OPTSTEP_ISA_FLAGS_avx2 ${plain} -mavx2 -mfma -mf16c -mprfchw -mno-avx512f)
  set(OPTSTEP_ISA_FLAGS_avx512 ${plain} -mfma -mf16c -mprfchw
      -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
  check_cxx_compiler_flag(-mevex512 OPTSTEP_HAS_EVEX512)  # which zig does not take as implied
  if(OPTSTEP_HAS_EVEX512 AND NOT OPTSTEP_HAS_MARCH)
    list(APPEND OPTSTEP_ISA_FLAGS_avx512 -mevex512)
  endif()
else()
  optstep_target_has(OPTSTEP_IS_AARCH64 "defined(__aarch64__)")
  optstep_target_has(OPTSTEP_IS_X86_32 "defined(__i386__)")
  if(OPTSTEP_IS_AARCH64)
    set(usual_isas neon)
  else()
    # 32-bit Arm is among these: its NEON has no doubles, quotients or roots.
    set(usual_isas portable)
  endif()
  if(OPTSTEP_IS_X86_32)
    set(OPTSTEP_BASELINE_FLAGS -msse2 -mfpmath=sse)  # the x87 rounds twice
  endif()
endif()
set(OPTSTEP_ISA_FLAGS_portable ${OPTSTEP_BASELINE_FLAGS} -DOPTSTEP_PORTABLE)

set(OPTSTEP_ISAS "" CACHE STRING "Instruction sets to build kernels for; empty for all")
string(REPLACE "," ";" wanted_isas "${OPTSTEP_ISAS}")
if(NOT wanted_isas)
  set(wanted_isas ${usual_isas})
endif()
set(known_isas portable ${usual_isas})
list(REMOVE_DUPLICATES known_isas)
set(OPTSTEP_BUILT_ISAS "")
foreach(isa IN LISTS known_isas)
  if(isa IN_LIST wanted_isas)
    list(APPEND OPTSTEP_BUILT_ISAS ${isa})
    list(REMOVE_ITEM wanted_isas ${isa})
  endif()
endforeach()
if(wanted_isas)
  message(FATAL_ERROR "OPTSTEP_ISAS names '${wanted_isas}', but this target has '${known_isas}'")
endif()
