# The instruction sets that kernels are built for.
#
#   OPTSTEP_BUILT_ISAS        their names, best last
#   OPTSTEP_ISA_FLAGS_<name>  the compiler flags of each

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(known_isas sse2 avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(known_isas neon)
else()
  message(FATAL_ERROR "optstep runs on x86-64 and aarch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

set(OPTSTEP_ISA_FLAGS_sse2 -march=x86-64)
# Haswell lacks prefetchw, and runs it as a no-op.
set(OPTSTEP_ISA_FLAGS_avx2 -march=x86-64 -mavx2 -mfma -mf16c -mprfchw)
set(OPTSTEP_ISA_FLAGS_avx512 -march=x86-64 -mfma -mf16c -mprfchw
    -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)

set(OPTSTEP_ISAS "" CACHE STRING "Instruction sets to build kernels for; empty for all")
string(REPLACE "," ";" wanted_isas "${OPTSTEP_ISAS}")
if(NOT wanted_isas)
  set(wanted_isas ${known_isas})
endif()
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
