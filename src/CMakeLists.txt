add_library(optstep_dependencies INTERFACE)
target_include_directories(optstep_dependencies SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})
target_link_libraries(optstep_dependencies INTERFACE
  nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
if(OPTSTEP_OPENMP)
  target_link_libraries(optstep_dependencies INTERFACE OpenMP::OpenMP_CXX)
endif()

# Kernels are optimized in every build type, because an inline function left out of line could be
# the copy that the linker keeps for code that runs on another ISA. A sanitizer's build for one ISA
# runs only on a CPU that has it, and gains little from -O2.
list(LENGTH OPTSTEP_BUILT_ISAS isa_count)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=" AND PROJECT_IS_TOP_LEVEL AND isa_count EQUAL 1)
  set(kernel_level -O1)
else()
  set(kernel_level -O2)
endif()

# Builds the folder's table.cpp once for each of these ISAs.
function(optstep_add_kernels folder)
  foreach(isa IN LISTS ARGN)
    set(target optstep_kernels_${folder}_${isa})
    add_library(${target} OBJECT ${folder}/table.cpp)
    optstep_library_options(${target})
    target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:xsimd>)
    target_compile_definitions(${target} PRIVATE OPTSTEP_ISA=${isa} OPTSTEP_ISA_NAME="${isa}")
    target_compile_options(${target} PRIVATE
      ${kernel_level} -fno-exceptions ${OPTSTEP_ISA_FLAGS_${isa}})
    list(APPEND OPTSTEP_CORE_OBJECTS ${target})
  endforeach()
  return(PROPAGATE OPTSTEP_CORE_OBJECTS)
endfunction()

optstep_add_kernels(rules ${OPTSTEP_BUILT_ISAS})
if(OPTSTEP_UNOPTIMIZED_RULES)
  set_property(SOURCE rules/table.cpp PROPERTY COMPILE_OPTIONS -O0)
endif()
# Only matrix products can use AVX512-BF16.
set(OPTSTEP_ISA_FLAGS_avx512_bf16 ${OPTSTEP_ISA_FLAGS_avx512} -mavx512bf16)
string(REPLACE avx512 "avx512;avx512_bf16" linalg_isas "${OPTSTEP_BUILT_ISAS}")
optstep_add_kernels(linalg ${linalg_isas})

# Begins a part, which takes the sources that follow and is compiled as one file. Each part reads
# the standard headers again, so the presets that only check the code have one part.
function(optstep_begin_part name)
  if(part AND CMAKE_UNITY_BUILD AND CMAKE_BUILD_TYPE STREQUAL None)
    return()
  endif()
  set(part optstep_core_${name})
  add_library(${part} OBJECT)
  optstep_library_options(${part})
  target_compile_options(${part} PRIVATE ${OPTSTEP_BASELINE_FLAGS} ${ARGN})
  # So that the linker can drop a function that every caller has inlined.
  target_compile_options(${part} PRIVATE $<$<PLATFORM_ID:Linux>:-ffunction-sections>)
  target_link_libraries(${part} PRIVATE optstep_dependencies)
  optstep_unity_build(${part})
  list(APPEND OPTSTEP_CORE_OBJECTS ${part})
  return(PROPAGATE part OPTSTEP_CORE_OBJECTS)
endfunction()

function(optstep_add_sources folder)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE sources)
  target_sources(${part} PRIVATE ${sources})
endfunction()

# Adds the folder's dispatch.cpp, which chooses among the kernels of these ISAs.
function(optstep_add_dispatch folder)
  optstep_add_sources(${folder} dispatch.cpp)
  list(TRANSFORM ARGN REPLACE ".+" "OPTSTEP_EACH(\\0)" OUTPUT_VARIABLE each_isa)
  list(JOIN each_isa "" each_isa)
  string(TOUPPER OPTSTEP_${folder}_ISAS macro)
  target_compile_definitions(${part} PRIVATE "${macro}=${each_isa}")
endfunction()

set(part "")  # a host may have a variable of this name

# Outside the step, more optimization, padding and cold halves of functions would only add size.
optstep_begin_part(model $<$<CONFIG:Release,>:-O2> -fno-align-functions
  $<$<CXX_COMPILER_ID:GNU>:-fno-reorder-blocks-and-partition>)
optstep_add_sources(base box.cpp error.cpp text.cpp)
optstep_add_sources(model group.cpp model.cpp model_options.cpp notes.cpp options.cpp schedule.cpp
  settings.cpp tensor_spec.cpp)
optstep_add_sources(linalg eigenvectors.cpp householder.cpp newton_schulz.cpp preconditioner.cpp)
optstep_add_dispatch(linalg ${linalg_isas})
optstep_add_sources(state access.cpp buffers.cpp carry_over.cpp convert.cpp external.cpp layout.cpp
  placer.cpp remap.cpp store.cpp weights.cpp)
optstep_add_sources(checkpoint adoption.cpp checkpoint.cpp describe.cpp fields.cpp manifest.cpp
  manifest_writer.cpp match.cpp migration.cpp rebuild.cpp safetensors.cpp snapshot.cpp staging.cpp
  transfer.cpp)

# Packing a step's scalars into vectors stalls on the stores just made: a third of a small step.
optstep_begin_part(step -fno-tree-slp-vectorize)
optstep_add_sources(step accumulator.cpp binder.cpp cohort.cpp grad_stats.cpp measure.cpp parts.cpp
  sparse_rows.cpp stepper.cpp updater.cpp)
optstep_add_sources(schemes cautious.cpp eigenbasis.cpp elementwise.cpp factored.cpp group_sums.cpp
  history.cpp history_pairs.cpp history_passes.cpp line_search.cpp matrices.cpp matrix_reading.cpp
  orthogonalized.cpp rows.cpp rowwise.cpp tensor_sums.cpp)
optstep_add_sources(rules registry.cpp)
optstep_add_dispatch(rules ${OPTSTEP_BUILT_ISAS})
optstep_add_sources(. optimizer.cpp)

# These mostly wait for the system or the network. `platform` is last, for its headers' macros.
optstep_begin_part(system $<$<CONFIG:Release,>:-Os>)
optstep_add_sources(shard checkpoint.cpp consensus.cpp consistency.cpp exchange.cpp partition.cpp
  shard.cpp)
optstep_add_sources(platform arena.cpp blas_pool.cpp cpu.cpp decimal.cpp file.cpp fork.cpp
  openmp.cpp team.cpp thread_probe.cpp)
if(WIN32)
  optstep_add_sources(platform/windows native_file.cpp)
else()
  optstep_add_sources(platform/posix native_file.cpp permissions.cpp)
endif()

set(OPTSTEP_CORE_OBJECTS ${OPTSTEP_CORE_OBJECTS} PARENT_SCOPE)
