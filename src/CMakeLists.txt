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
# Only matrix products can use AVX512-BF16.
set(OPTSTEP_ISA_FLAGS_avx512_bf16 ${OPTSTEP_ISA_FLAGS_avx512} -mavx512bf16)
string(REPLACE avx512 "avx512;avx512_bf16" linalg_isas "${OPTSTEP_BUILT_ISAS}")
optstep_add_tables(linalg ${linalg_isas})

add_library(optstep_core OBJECT
  base/box.cpp
  base/error.cpp
  base/text.cpp
  checkpoint/adoption.cpp
  checkpoint/checkpoint.cpp
  checkpoint/describe.cpp
  checkpoint/fields.cpp
  checkpoint/manifest.cpp
  checkpoint/manifest_writer.cpp
  checkpoint/match.cpp
  checkpoint/migration.cpp
  checkpoint/rebuild.cpp
  checkpoint/safetensors.cpp
  checkpoint/snapshot.cpp
  checkpoint/staging.cpp
  checkpoint/transfer.cpp
  linalg/dispatch.cpp
  linalg/eigenvectors.cpp
  linalg/householder.cpp
  linalg/newton_schulz.cpp
  linalg/preconditioner.cpp
  model/group.cpp
  model/model.cpp
  model/model_options.cpp
  model/notes.cpp
  model/options.cpp
  model/schedule.cpp
  model/settings.cpp
  model/tensor_spec.cpp
  optimizer.cpp
  platform/arena.cpp
  platform/blas_pool.cpp
  platform/cpu.cpp
  platform/decimal.cpp
  platform/file.cpp
  platform/fork.cpp
  platform/openmp.cpp
  platform/team.cpp
  platform/thread_probe.cpp
  rules/dispatch.cpp
  rules/registry.cpp
  schemes/cautious.cpp
  schemes/eigenbasis.cpp
  schemes/elementwise.cpp
  schemes/factored.cpp
  schemes/group_sums.cpp
  schemes/history.cpp
  schemes/history_pairs.cpp
  schemes/history_passes.cpp
  schemes/line_search.cpp
  schemes/matrices.cpp
  schemes/matrix_reading.cpp
  schemes/orthogonalized.cpp
  schemes/rows.cpp
  schemes/rowwise.cpp
  schemes/tensor_sums.cpp
  shard/checkpoint.cpp
  shard/consensus.cpp
  shard/consistency.cpp
  shard/exchange.cpp
  shard/partition.cpp
  shard/shard.cpp
  state/access.cpp
  state/buffers.cpp
  state/carry_over.cpp
  state/convert.cpp
  state/external.cpp
  state/layout.cpp
  state/placer.cpp
  state/remap.cpp
  state/store.cpp
  state/weights.cpp
  step/accumulator.cpp
  step/binder.cpp
  step/cohort.cpp
  step/grad_stats.cpp
  step/measure.cpp
  step/parts.cpp
  step/sparse_rows.cpp
  step/stepper.cpp
  step/updater.cpp)
if(WIN32)
  target_sources(optstep_core PRIVATE platform/windows/native_file.cpp)
else()
  target_sources(optstep_core PRIVATE platform/posix/native_file.cpp platform/posix/permissions.cpp)
endif()
optstep_library_options(optstep_core)
target_compile_options(optstep_core PRIVATE ${OPTSTEP_BASELINE_FLAGS})
target_link_libraries(optstep_core PRIVATE optstep_dependencies)
# Packing a step's scalars into vectors stalls on the stores just made: a third of a small step.
set_source_files_properties(rules/registry.cpp step/binder.cpp step/cohort.cpp step/measure.cpp
  step/parts.cpp step/stepper.cpp step/updater.cpp
  PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)

set(OPTSTEP_CORE_OBJECTS ${OPTSTEP_CORE_OBJECTS} optstep_core PARENT_SCOPE)
