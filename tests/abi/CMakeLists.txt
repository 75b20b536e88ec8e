set_directory_properties(PROPERTIES LABELS packaging)

set(header ${PROJECT_SOURCE_DIR}/include/optstep/opt.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} text)
string(REGEX MATCHALL " OPT_[A-Z0-9_]+ " constants "${text}")
list(TRANSFORM constants STRIP)
list(REMOVE_DUPLICATES constants)
list(REMOVE_ITEM constants OPT_API OPT_VERSION_MINOR OPT_VERSION_PATCH)
list(TRANSFORM constants REPLACE ".+" "CONSTANT(\\0)")
list(JOIN constants " " constants)

add_executable(abi_describe describe.c)
optstep_compile_options(abi_describe)
target_compile_definitions(abi_describe PRIVATE "CONSTANTS=${constants}")
target_link_libraries(abi_describe PRIVATE optstep)

if(OPTSTEP_MPI)
  add_library(abi_mpi_signatures OBJECT mpi_signatures.c)
  optstep_compile_options(abi_mpi_signatures)
  target_link_libraries(abi_mpi_signatures PRIVATE optstep::optstep_mpi)
endif()

set(abi ${CMAKE_CURRENT_SOURCE_DIR}/abi.sh)
set(built $<TARGET_FILE:optstep> $<TARGET_FILE:abi_describe>)
add_test(NAME Abi.ExportsWhatTheHeaderDeclares COMMAND ${abi} exports ${built})
add_test(NAME Abi.KeepsConstantsOptionsAndDefaults COMMAND ${abi} facts ${built})
# Not a test, since the baseline is that of GCC on x86-64.
add_custom_target(abi_diff COMMAND ${abi} types ${built} VERBATIM)
add_custom_target(abi_refresh COMMAND ${abi} refresh ${built} VERBATIM)

list(TRANSFORM OPTSTEP_KERNEL_OBJECTS REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE kernels)
add_test(NAME Abi.KernelsDefineOnlyTheirTable
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/kernel_symbols.sh ${kernels} COMMAND_EXPAND_LISTS)

add_test(NAME Source.IncludesPointOneWay COMMAND ${CMAKE_COMMAND}
  -DSOURCE=${PROJECT_SOURCE_DIR}/src -P ${CMAKE_CURRENT_SOURCE_DIR}/layers.cmake)
