# What the library needs to build. All but OpenMP is header-only, so its users need none of it.

set(missing "")
find_package(xsimd QUIET)  # asking for 8.1 would reject every later major version
if(NOT xsimd_FOUND)
  list(APPEND missing libxsimd-dev)
endif()
find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  list(APPEND missing nlohmann-json3-dev)
endif()
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  list(APPEND missing libxxhash-dev)
endif()
if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "optstep lacks headers that it needs. On Debian, run\n"
                      "  sudo apt install ${missing}\n"
                      "or name the prefix that holds them in CMAKE_PREFIX_PATH.")
endif()
if(xsimd_VERSION VERSION_LESS 8.1)
  message(FATAL_ERROR "optstep needs xsimd 8.1 or later, but found ${xsimd_VERSION}")
endif()

find_package(Threads REQUIRED)
if(OPTSTEP_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(NOT OpenMP_FOUND)
    message(FATAL_ERROR "This compiler lacks OpenMP. Install it (libomp-dev, for clang), or "
                        "build without threads: -DOPTSTEP_OPENMP=OFF")
  endif()
endif()
