# How a library of this project is linked and installed.

if(OPTSTEP_INSTALL)
  include(CMakePackageConfigHelpers)
  include(GNUInstallDirs)
endif()

# Writes the Windows linker's list of the functions that the headers which follow declare.
function(optstep_write_def_file path)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(text "")
  foreach(header IN LISTS ARGN)
    file(READ ${header} part)
    string(APPEND text "${part}")
  endforeach()
  string(REGEX MATCHALL "\nOPT_API [^(;]+" names "${text}")
  list(TRANSFORM names REPLACE "^.*[ *]" "")
  list(JOIN names "\n" names)
  file(CONFIGURE OUTPUT ${path} CONTENT "EXPORTS\n${names}\n")
endfunction()

# Gives a shared library its soname, and has it export only what `export_map` lists or, on
# Windows, what the headers that follow declare. On macOS hidden visibility is enough.
function(optstep_shared_library_options target export_map)
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  # With a host's fast-math the compiler would link code that changes the floating-point mode at
  # load. Only a later -O undoes -Ofast, and only libraries come after the host's linker flags.
  target_link_libraries(${target} PRIVATE -O2 -fno-fast-math -fno-unsafe-math-optimizations)
  if(WIN32)
    # A list in place of dllexport, so that the same objects and header serve a static link.
    optstep_write_def_file(${CMAKE_CURRENT_BINARY_DIR}/${target}.def ${ARGN})
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}.def)
  elseif(NOT APPLE)
    set_target_properties(${target} PROPERTIES LINK_DEPENDS "${export_map}")
    # OpenMP's threads outlive dlclose, so the code must too.
    target_link_options(${target} PRIVATE
      "-Wl,--version-script=${export_map}" -Wl,-z,nodelete -Wl,--as-needed)
    # clang leaves a sanitizer's runtime for the program to supply.
    if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=" AND NOT OPTSTEP_BUILD_FUZZERS)
      target_link_options(${target} PRIVATE -Wl,--no-undefined -Wl,--gc-sections)
    endif()
  endif()
endfunction()

# The flags with which a C compiler can link our static library: the C++ runtime and OpenMP's.
function(optstep_runtime_link_flags out)
  set(flags "")
  set(names ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES} ${CMAKE_DL_LIBS} pthread)
  list(REMOVE_ITEM names ${CMAKE_C_IMPLICIT_LINK_LIBRARIES})
  if(OPTSTEP_OPENMP)
    foreach(name IN LISTS OpenMP_CXX_LIB_NAMES)
      cmake_path(GET OpenMP_${name}_LIBRARY PARENT_PATH folder)
      if(NOT folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
        list(APPEND flags "-L${folder}")
      endif()
      list(APPEND names ${name})
    endforeach()
  endif()
  list(TRANSFORM names PREPEND -l REGEX "^[^/-]")
  list(APPEND flags ${names})
  list(REMOVE_DUPLICATES flags)
  set(${out} ${flags} PARENT_SCOPE)
endfunction()

# Part of optstep_install. The prefix can still change at install time, so both forms are written.
function(optstep_install_pkg_config_file)
  file(RELATIVE_PATH pc_libdir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  file(RELATIVE_PATH pc_includedir "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  list(JOIN arg_REQUIRES ", " pc_requires)
  list(JOIN arg_LIBS_PRIVATE " " pc_libs_private)

  # pkg-config leaves out -I and -L for the system's folders, if they are spelled plainly.
  set(pc_prefix /usr)
  set(pc_rpath "")
  configure_file("${templates}/optstep.pc.in" "${generated}/system/${name}.pc" @ONLY)

  # Elsewhere paths start from the file's own folder, so that the tree can move, and a program is
  # told where the library is.
  file(RELATIVE_PATH up "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
  string(REGEX REPLACE "/$" "" pc_prefix "\${pcfiledir}/${up}")
  if(NOT WIN32)
    set(pc_rpath " -Wl,-rpath,\${libdir}")
  endif()
  configure_file("${templates}/optstep.pc.in" "${generated}/movable/${name}.pc" @ONLY)

  # A package for /usr is staged in some other folder of that name.
  set(system "^/usr/?$")
  if(CMAKE_INSTALL_PREFIX STREQUAL /usr)
    set(system "/usr/?$")
  endif()
  install(CODE "set(optstep_pc_form movable)
                if(CMAKE_INSTALL_PREFIX MATCHES [[${system}]])
                  set(optstep_pc_form system)
                endif()" COMPONENT ${development})
  install(FILES "${generated}/\${optstep_pc_form}/${name}.pc"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig" COMPONENT ${development})
endfunction()

# Installs a library with the pkg-config file and the CMake package `name`, in the components
# lib<name><major> and lib<name>-dev, which are also the names of its Debian packages.
#
#   DESCRIPTION    one line
#   TARGETS        exported as optstep::<target>; the file of each is lib<name>
#   HEADERS        names in include/optstep
#   REQUIRES       other libraries of this project that its users need
#   FIND_PACKAGES  arguments of find_dependency, one string for each outside package
#   LIBS_PRIVATE   flags that static linking adds
function(optstep_install name)
  if(NOT OPTSTEP_INSTALL)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DESCRIPTION
    "TARGETS;HEADERS;REQUIRES;FIND_PACKAGES;LIBS_PRIVATE")
  set(runtime lib${name}${PROJECT_VERSION_MAJOR})
  set(development lib${name}-dev)
  set(templates "${CMAKE_CURRENT_FUNCTION_LIST_DIR}")
  set(generated "${CMAKE_CURRENT_BINARY_DIR}/package")
  set_property(GLOBAL APPEND PROPERTY OPTSTEP_LIBRARIES ${name})
  set_property(GLOBAL PROPERTY OPTSTEP_DESCRIPTION_OF_${name} "${arg_DESCRIPTION}")
  set_property(GLOBAL PROPERTY OPTSTEP_REQUIRES_OF_${name} "${arg_REQUIRES}")

  install(TARGETS ${arg_TARGETS} EXPORT ${name}-targets
    LIBRARY COMPONENT ${runtime} NAMELINK_COMPONENT ${development}
    RUNTIME COMPONENT ${runtime}
    ARCHIVE COMPONENT ${development}
    INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
  list(TRANSFORM arg_HEADERS PREPEND "${PROJECT_SOURCE_DIR}/include/optstep/")
  install(FILES ${arg_HEADERS}
    DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/optstep" COMPONENT ${development})

  optstep_install_pkg_config_file()

  set(find_dependencies "")
  foreach(package IN LISTS arg_REQUIRES arg_FIND_PACKAGES)
    string(APPEND find_dependencies "find_dependency(${package})\n")
  endforeach()
  configure_file("${templates}/optstep-config.cmake.in" "${generated}/${name}-config.cmake" @ONLY)
  write_basic_package_version_file("${generated}/${name}-config-version.cmake"
    COMPATIBILITY SameMajorVersion)
  set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/${name}")
  install(FILES "${generated}/${name}-config.cmake" "${generated}/${name}-config-version.cmake"
    DESTINATION "${package_folder}" COMPONENT ${development})
  install(EXPORT ${name}-targets NAMESPACE optstep::
    DESTINATION "${package_folder}" COMPONENT ${development})
endfunction()
