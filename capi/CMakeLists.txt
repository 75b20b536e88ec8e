add_library(optstep_capi OBJECT boundary.cpp checkpoint.cpp listing.cpp model.cpp opt.cpp
  shard.cpp state.cpp)
optstep_library_options(optstep_capi)
target_include_directories(optstep_capi PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(optstep_capi PRIVATE optstep_dependencies)
# abidiff reads the ABI from this layer's debug information.
target_compile_options(optstep_capi PRIVATE -g ${OPTSTEP_BASELINE_FLAGS})
# As in src/CMakeLists.txt.
target_compile_options(optstep_capi PRIVATE -fno-tree-slp-vectorize $<$<CONFIG:Release,>:-O2>)
optstep_unity_build(optstep_capi)

add_library(optstep SHARED)
optstep_shared_library_options(optstep ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  ${PROJECT_SOURCE_DIR}/include/optstep/opt.h ${CMAKE_CURRENT_SOURCE_DIR}/shard.hpp)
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

optstep_install(optstep
  DESCRIPTION "${PROJECT_DESCRIPTION}"
  TARGETS optstep optstep_static
  HEADERS opt.h opt.hpp
  LIBS_PRIVATE ${runtime_flags})

if(OPTSTEP_MPI)
  add_library(optstep_mpi_objects OBJECT mpi.cpp ${PROJECT_SOURCE_DIR}/src/shard/mpi_transport.cpp
              ${PROJECT_SOURCE_DIR}/src/platform/affinity.cpp)
  optstep_library_options(optstep_mpi_objects)
  optstep_unity_build(optstep_mpi_objects)
  target_include_directories(optstep_mpi_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(optstep_mpi_objects PRIVATE OPTSTEP_VERSION="${PROJECT_VERSION}")

  add_library(optstep_mpi SHARED $<TARGET_OBJECTS:optstep_mpi_objects>)
  optstep_shared_library_options(optstep_mpi ${CMAKE_CURRENT_SOURCE_DIR}/mpi_exports.map
    ${PROJECT_SOURCE_DIR}/include/optstep/opt_mpi.h)
  target_link_libraries(optstep_mpi PUBLIC optstep MPI::MPI_C)
  # A program's own run path does not serve the libraries that it loads.
  set_property(TARGET optstep_mpi APPEND PROPERTY INSTALL_RPATH
    $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

  add_library(optstep_mpi_static STATIC $<TARGET_OBJECTS:optstep_mpi_objects>)
  target_link_libraries(optstep_mpi_static PUBLIC optstep_static MPI::MPI_C)

  target_link_libraries(optstep_mpi_objects PRIVATE MPI::MPI_C)
  foreach(library optstep_mpi optstep_mpi_static optstep_mpi_objects)
    # In C++, mpi.h would otherwise bring in the old C++ bindings, and need their library.
    target_compile_definitions(${library} PUBLIC OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  endforeach()
  foreach(library optstep_mpi optstep_mpi_static)
    add_library(optstep::${library} ALIAS ${library})
    set_target_properties(${library} PROPERTIES OUTPUT_NAME optstep-mpi)
  endforeach()

  optstep_install(optstep-mpi
    DESCRIPTION "optstep's state sharded over MPI ranks"
    TARGETS optstep_mpi optstep_mpi_static
    HEADERS opt_mpi.h
    REQUIRES optstep
    FIND_PACKAGES "MPI COMPONENTS C")
endif()
