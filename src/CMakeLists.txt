add_library(optstep_dependencies INTERFACE)
target_include_directories(optstep_dependencies SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})
target_link_libraries(optstep_dependencies INTERFACE
  nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
if(OPTSTEP_OPENMP)
  target_link_libraries(optstep_dependencies INTERFACE OpenMP::OpenMP_CXX)
endif()

# One object for each ISA. It is optimized in every build type, because an inline function left
# out of line could be the copy that the linker keeps for code that runs on another ISA.
function(optstep_add_kernels folder isa)
  set(target optstep_kernels_${folder}_${isa})
  add_library(${target} OBJECT ${folder}/table.cpp)
  optstep_library_options(${target})
  target_link_libraries(${target} PRIVATE $<TARGET_NAME_IF_EXISTS:xsimd>)
  target_compile_definitions(${target} PRIVATE OPTSTEP_ISA=${isa} OPTSTEP_ISA_NAME="${isa}")
  target_compile_options(${target} PRIVATE -O2 -fno-exceptions ${ARGN})
  set(OPTSTEP_CORE_OBJECTS ${OPTSTEP_CORE_OBJECTS} ${target} PARENT_SCOPE)
endfunction()

# Builds the folder's table.cpp for each of these ISAs, and lists them for its dispatch.cpp.
macro(optstep_add_tables folder)
  set(each_isa "")
  foreach(isa ${ARGN})
    optstep_add_kernels(${folder} ${isa} ${OPTSTEP_ISA_FLAGS_${isa}})
    string(APPEND each_isa "OPTSTEP_EACH(${isa})")
  endforeach()
  string(TOUPPER OPTSTEP_${folder}_ISAS macro)
  target_compile_definitions(optstep_dependencies INTERFACE "${macro}=${each_isa}")
endmacro()

optstep_add_tables(rules ${OPTSTEP_BUILT_ISAS})
if(OPTSTEP_UNOPTIMIZED_RULES)
  set_property(SOURCE rules/table.cpp PROPERTY COMPILE_OPTIONS -O0)
endif()
# Only matrix products can use AVX512-BF16.
set(OPTSTEP_ISA_FLAGS_avx512_bf16 ${OPTSTEP_ISA_FLAGS_avx512} -mavx512bf16)
string(REPLACE avx512 "avx512;avx512_bf16" linalg_isas "${OPTSTEP_BUILT_ISAS}")
optstep_add_tables(linalg ${linalg_isas})

# Each part is compiled as one file. Few parts mean few readings of the standard headers, which
# would otherwise take a third of the time.
function(optstep_add_part part)
  set(target optstep_core_${part})
  add_library(${target} OBJECT)
  optstep_library_options(${target})
  target_compile_options(${target} PRIVATE ${OPTSTEP_BASELINE_FLAGS} ${ARGN})
  # So that the linker can drop a function that every caller has inlined.
  target_compile_options(${target} PRIVATE $<$<PLATFORM_ID:Linux>:-ffunction-sections>)
  target_link_libraries(${target} PRIVATE optstep_dependencies)
  optstep_unity_build(${target})
  set(OPTSTEP_CORE_OBJECTS ${OPTSTEP_CORE_OBJECTS} ${target} PARENT_SCOPE)
endfunction()

function(optstep_add_sources part folder)
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE sources)
  target_sources(optstep_core_${part} PRIVATE ${sources})
endfunction()

if(WIN32)
  set(of_this_os windows/native_file.cpp)
else()
  set(of_this_os posix/native_file.cpp posix/permissions.cpp)
endif()

# These mostly wait for the system or the network. `platform` is last, for its headers' macros.
optstep_add_part(system $<$<CONFIG:Release,>:-Os>)
optstep_add_sources(system shard checkpoint.cpp consensus.cpp consistency.cpp exchange.cpp
  partition.cpp shard.cpp)
optstep_add_sources(system platform arena.cpp blas_pool.cpp cpu.cpp decimal.cpp file.cpp fork.cpp
  openmp.cpp team.cpp thread_probe.cpp ${of_this_os})

# Outside the step, more optimization would only add size.
optstep_add_part(model $<$<CONFIG:Release,>:-O2>)
optstep_add_sources(model model group.cpp model.cpp model_options.cpp notes.cpp options.cpp
  schedule.cpp settings.cpp tensor_spec.cpp)
optstep_add_sources(model linalg dispatch.cpp eigenvectors.cpp householder.cpp newton_schulz.cpp
  preconditioner.cpp)
optstep_add_sources(model state access.cpp buffers.cpp carry_over.cpp convert.cpp external.cpp
  layout.cpp placer.cpp remap.cpp store.cpp weights.cpp)

# Packing a step's scalars into vectors stalls on the stores just made: a third of a small step.
optstep_add_part(step -fno-tree-slp-vectorize)
optstep_add_sources(step step accumulator.cpp binder.cpp cohort.cpp grad_stats.cpp measure.cpp
  parts.cpp sparse_rows.cpp stepper.cpp updater.cpp)
optstep_add_sources(step schemes cautious.cpp eigenbasis.cpp elementwise.cpp factored.cpp
  group_sums.cpp history.cpp history_pairs.cpp history_passes.cpp line_search.cpp matrices.cpp
  matrix_reading.cpp orthogonalized.cpp rows.cpp rowwise.cpp tensor_sums.cpp)
optstep_add_sources(step rules dispatch.cpp registry.cpp)
optstep_add_sources(step . optimizer.cpp)

# `base` is here because both it and `checkpoint` use the JSON library.
optstep_add_part(checkpoint $<$<CONFIG:Release,>:-O2>)
optstep_add_sources(checkpoint base box.cpp error.cpp text.cpp)
optstep_add_sources(checkpoint checkpoint adoption.cpp checkpoint.cpp describe.cpp fields.cpp
  manifest.cpp manifest_writer.cpp match.cpp migration.cpp rebuild.cpp safetensors.cpp snapshot.cpp
  staging.cpp transfer.cpp)

set(OPTSTEP_CORE_OBJECTS ${OPTSTEP_CORE_OBJECTS} PARENT_SCOPE)
