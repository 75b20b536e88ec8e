# cpack: one tarball of everything, or a runtime and a development .deb of each library.

set(CPACK_GENERATOR TGZ)
string(TOLOWER ${CMAKE_SYSTEM_NAME} system)
set(CPACK_PACKAGE_FILE_NAME optstep-${PROJECT_VERSION}-${system}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The optstep project")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_ENABLE_COMPONENT_DEPENDS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)  # also has the package run ldconfig
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS "${PROJECT_BINARY_DIR}/capi")
set(CPACK_DEBIAN_LIBOPTSTEP-MPI-DEV_PACKAGE_DEPENDS libopenmpi-dev)

get_property(libraries GLOBAL PROPERTY OPTSTEP_LIBRARIES)
foreach(name IN LISTS libraries)
  get_property(description GLOBAL PROPERTY OPTSTEP_DESCRIPTION_OF_${name})
  get_property(requires GLOBAL PROPERTY OPTSTEP_REQUIRES_OF_${name})
  set(runtime lib${name}${PROJECT_VERSION_MAJOR})
  string(TOUPPER ${runtime} RUNTIME)
  string(TOUPPER lib${name}-dev DEVELOPMENT)

  set(CPACK_DEBIAN_${RUNTIME}_PACKAGE_NAME ${runtime})
  set(CPACK_DEBIAN_${RUNTIME}_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_${RUNTIME}_PACKAGE_SHLIBDEPS ON)
  set(CPACK_COMPONENT_${RUNTIME}_DESCRIPTION "${description}: the shared library.")

  set(CPACK_DEBIAN_${DEVELOPMENT}_PACKAGE_NAME lib${name}-dev)
  set(CPACK_DEBIAN_${DEVELOPMENT}_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_${DEVELOPMENT}_PACKAGE_RECOMMENDS pkg-config)
  set(CPACK_COMPONENT_${DEVELOPMENT}_DESCRIPTION "${description}: the files to build against.")
  set(CPACK_COMPONENT_${DEVELOPMENT}_DEPENDS ${runtime})

  foreach(required IN LISTS requires)
    list(APPEND CPACK_COMPONENT_${RUNTIME}_DEPENDS lib${required}${PROJECT_VERSION_MAJOR})
    list(APPEND CPACK_COMPONENT_${DEVELOPMENT}_DEPENDS lib${required}-dev)
  endforeach()
endforeach()

include(CPack)
