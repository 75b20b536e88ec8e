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
  set_property(SOURCE ${folder}/dispatch.cpp APPEND PROPERTY COMPILE_DEFINITIONS
               "OPTSTEP_BUILT_ISAS=${each_isa}")
endmacro()

optstep_add_tables(rules ${OPTSTEP_BUILT_ISAS})
if(OPTSTEP_UNOPTIMIZED_RULES)
  set_property(SOURCE rules/table.cpp PROPERTY COMPILE_OPTIONS -O0)
endif()
# Only matrix products can use AVX512-BF16.
set(OPTSTEP_ISA_FLAGS_avx512_bf16 ${OPTSTEP_ISA_FLAGS_avx512} -mavx512bf16)
string(REPLACE avx512 "avx512;avx512_bf16" linalg_isas "${OPTSTEP_BUILT_ISAS}")
optstep_add_tables(linalg ${linalg_isas})

function(optstep_add_folder folder)
  string(REPLACE . handle target optstep_core_${folder})
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE sources)
  add_library(${target} OBJECT ${sources})
  optstep_library_options(${target})
  target_compile_options(${target} PRIVATE ${OPTSTEP_BASELINE_FLAGS})
  target_link_libraries(${target} PRIVATE optstep_dependencies)
  optstep_unity_build(${target})
  set(OPTSTEP_CORE_OBJECTS ${OPTSTEP_CORE_OBJECTS} ${target} PARENT_SCOPE)
endfunction()

if(WIN32)
  set(of_this_os windows/native_file.cpp)
else()
  set(of_this_os posix/native_file.cpp posix/permissions.cpp)
endif()

optstep_add_folder(base box.cpp error.cpp text.cpp)
optstep_add_folder(checkpoint adoption.cpp checkpoint.cpp describe.cpp fields.cpp manifest.cpp
  manifest_writer.cpp match.cpp migration.cpp rebuild.cpp safetensors.cpp snapshot.cpp staging.cpp
  transfer.cpp)
optstep_add_folder(linalg dispatch.cpp eigenvectors.cpp householder.cpp newton_schulz.cpp
  preconditioner.cpp)
optstep_add_folder(model group.cpp model.cpp model_options.cpp notes.cpp options.cpp schedule.cpp
  settings.cpp tensor_spec.cpp)
optstep_add_folder(. optimizer.cpp)
optstep_add_folder(platform arena.cpp blas_pool.cpp cpu.cpp decimal.cpp file.cpp fork.cpp
  openmp.cpp team.cpp thread_probe.cpp ${of_this_os})
optstep_add_folder(rules dispatch.cpp registry.cpp)
optstep_add_folder(schemes cautious.cpp eigenbasis.cpp elementwise.cpp factored.cpp group_sums.cpp
  history.cpp history_pairs.cpp history_passes.cpp line_search.cpp matrices.cpp matrix_reading.cpp
  orthogonalized.cpp rows.cpp rowwise.cpp tensor_sums.cpp)
optstep_add_folder(shard checkpoint.cpp consensus.cpp consistency.cpp exchange.cpp partition.cpp
  shard.cpp)
optstep_add_folder(state access.cpp buffers.cpp carry_over.cpp convert.cpp external.cpp layout.cpp
  placer.cpp remap.cpp store.cpp weights.cpp)
optstep_add_folder(step accumulator.cpp binder.cpp cohort.cpp grad_stats.cpp measure.cpp parts.cpp
  sparse_rows.cpp stepper.cpp updater.cpp)

# Packing a step's scalars into vectors stalls on the stores just made: a third of a small step.
foreach(folder handle rules step)
  target_compile_options(optstep_core_${folder} PRIVATE -fno-tree-slp-vectorize)
endforeach()
# More optimization would only make these larger.
foreach(folder checkpoint handle linalg model state)
  target_compile_options(optstep_core_${folder} PRIVATE $<$<CONFIG:Release,>:-O2>)
endforeach()
foreach(folder base platform shard)
  target_compile_options(optstep_core_${folder} PRIVATE $<$<CONFIG:Release,>:-Os>)
endforeach()

set(OPTSTEP_CORE_OBJECTS ${OPTSTEP_CORE_OBJECTS} PARENT_SCOPE)
