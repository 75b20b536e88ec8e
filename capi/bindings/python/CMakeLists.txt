# The extension module, with the library linked into it. pip runs this through pyproject.toml.
cmake_minimum_required(VERSION 4.4)
project(optstep_python LANGUAGES C CXX)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
option(OPTSTEP_USE_INSTALLED "Link an installed optstep in place of building one" OFF)
if(OPTSTEP_USE_INSTALLED)
  find_package(optstep CONFIG REQUIRED)
else()
  add_subdirectory(${root} optstep EXCLUDE_FROM_ALL)
endif()

find_package(Python 3.15 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
include(${root}/cmake/CompileOptions.cmake)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  native/arrays.cpp native/module.cpp native/torch_abi.cpp native/torch_step.cpp
  native/tree_reader.cpp)
optstep_compile_options(_native)
optstep_unity_build(_native)
target_link_libraries(_native PRIVATE optstep::optstep_static)

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Keeps the C functions private, so that a liboptstep.so in the same process stays apart.
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
  # torch's wheel brings its own libgomp.so.1. Whichever is imported first, both then use that one.
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/../torch/lib)
  # A RUNPATH would hide the interpreter's RPATH, through which conda supplies torch's runtimes.
  target_link_options(_native PRIVATE LINKER:--disable-new-dtags)
endif()
install(TARGETS _native LIBRARY DESTINATION optstep)
