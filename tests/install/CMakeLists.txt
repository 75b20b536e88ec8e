set_directory_properties(PROPERTIES LABELS packaging)

# Built here too, so that the warnings and clang-tidy see it.
add_executable(install_consumer consumer/main.c)
optstep_compile_options(install_consumer)
set_target_properties(install_consumer PROPERTIES C_STANDARD 99)
target_link_libraries(install_consumer PRIVATE optstep)

set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME Install.WorksAfterMoving
  COMMAND ${here}/moved.sh ${PROJECT_BINARY_DIR} "${CMAKE_INSTALL_LIBDIR}")
add_test(NAME Install.NeedsNoFlagsInUsr
  COMMAND ${here}/system_prefix.sh ${PROJECT_BINARY_DIR} "${CMAKE_INSTALL_LIBDIR}")
add_test(NAME Install.IgnoresTheHostsFlags COMMAND ${here}/host_flags.sh)
add_test(NAME Install.EmbeddingLeavesTheHostAlone COMMAND ${here}/embedded.sh configure)
list(GET OPTSTEP_BUILT_ISAS 0 plainest_isa)
add_test(NAME Install.EmbeddedDebugBuildRuns COMMAND ${here}/embedded.sh build ${plainest_isa})
set_tests_properties(Install.EmbeddedDebugBuildRuns PROPERTIES LABELS slow)
set_tests_properties(
  Install.WorksAfterMoving Install.EmbeddingLeavesTheHostAlone Install.EmbeddedDebugBuildRuns
  Install.IgnoresTheHostsFlags
  PROPERTIES ENVIRONMENT "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
