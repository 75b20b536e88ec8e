add_library(optstep_capi OBJECT boundary.cpp checkpoint.cpp listing.cpp opt.cpp)
optstep_library_options(optstep_capi)
target_include_directories(optstep_capi PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(optstep_capi PRIVATE optstep_dependencies)
# abidiff reads the ABI from this layer's debug information.
target_compile_options(optstep_capi PRIVATE -g)

add_library(optstep SHARED)
optstep_shared_library_options(optstep ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(optstep PRIVATE optstep_dependencies)

# Plain flags in place of imported targets, so that a project without C++ can link it.
add_library(optstep_static STATIC)
optstep_runtime_link_flags(runtime_flags)
target_link_libraries(optstep_static INTERFACE ${runtime_flags})

foreach(library optstep optstep_static)
  add_library(optstep::${library} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME optstep)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  foreach(objects optstep_capi ${OPTSTEP_CORE_OBJECTS})
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endforeach()

# The fuzzers are guided by all but the kernels, whose loops would only slow them.
if(OPTSTEP_BUILD_FUZZERS)
  target_compile_options(optstep_capi PRIVATE -fsanitize=fuzzer-no-link)
  target_compile_options(optstep_core PRIVATE -fsanitize=fuzzer-no-link)
  target_link_options(optstep INTERFACE -fsanitize=fuzzer-no-link)
  target_link_options(optstep_static INTERFACE -fsanitize=fuzzer-no-link)
endif()

optstep_install(optstep
  DESCRIPTION "${PROJECT_DESCRIPTION}"
  TARGETS optstep optstep_static
  HEADERS opt.h opt.hpp
  LIBS_PRIVATE ${runtime_flags})
