# What the library needs to build. All but OpenMP is header-only, so its users need none of it.

set(managers apt brew vcpkg conda)
set(commands "sudo apt install" "brew install" "vcpkg install" "conda install -c conda-forge")
set(is_lacking OFF)

# Takes a package's name under each of the managers.
macro(optstep_lacks)
  set(is_lacking ON)
  set(names ${ARGN})
  foreach(manager name IN ZIP_LISTS managers names)
    string(APPEND lacking_${manager} " ${name}")
  endforeach()
endmacro()

if(NOT OPTSTEP_BUILT_ISAS STREQUAL portable)
  find_package(xsimd QUIET)  # asking for 8.1 would reject every later major version
  if(NOT xsimd_FOUND)
    optstep_lacks(libxsimd-dev xsimd xsimd xsimd)
  elseif(xsimd_VERSION VERSION_LESS 8.1)
    message(FATAL_ERROR "optstep needs xsimd 8.1 or later, but found ${xsimd_VERSION}")
  endif()
endif()
find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  optstep_lacks(nlohmann-json3-dev nlohmann-json nlohmann-json nlohmann_json)
endif()
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  optstep_lacks(libxxhash-dev xxhash xxhash xxhash)
endif()
if(is_lacking)
  set(advice "")
  foreach(manager command IN ZIP_LISTS managers commands)
    string(APPEND advice "  ${command}${lacking_${manager}}\n")
  endforeach()
  message(FATAL_ERROR "optstep lacks headers that it needs. Run one of\n${advice}"
                      "and name the prefix that holds them in CMAKE_PREFIX_PATH, if it is unusual.")
endif()

find_package(Threads REQUIRED)

# Apple's compiler comes without OpenMP. The option is then left out of the cache, so that libomp is
# found once it has been installed.
if(APPLE AND NOT DEFINED OPTSTEP_OPENMP)
  list(APPEND CMAKE_PREFIX_PATH /opt/homebrew/opt/libomp /usr/local/opt/libomp)  # never linked in
  find_package(OpenMP QUIET COMPONENTS CXX)
  if(NOT OpenMP_FOUND)
    message(STATUS "optstep: no OpenMP (brew install libomp), so steps take one thread")
    return()
  endif()
endif()
option(OPTSTEP_OPENMP "Use OpenMP threads" ON)
if(OPTSTEP_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(NOT OpenMP_FOUND)
    message(FATAL_ERROR "This compiler lacks OpenMP. Install it (apt's libomp-dev, Homebrew's "
      "libomp, conda's llvm-openmp), or build without threads: -DOPTSTEP_OPENMP=OFF")
  endif()
endif()
