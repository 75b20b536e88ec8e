if(MSVC)
  message(FATAL_ERROR "optstep is built with GCC or clang; on Windows, with MinGW-w64. "
                      "Programs built with MSVC can then use its DLL.")
endif()

# The language level and warnings of every target in the project.
function(optstep_compile_options target)
  set_target_properties(${target} PROPERTIES
    C_STANDARD 23 C_EXTENSIONS OFF
    CXX_STANDARD 23 CXX_STANDARD_REQUIRED ON CXX_EXTENSIONS OFF
    CXX_SCAN_FOR_MODULES OFF)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers
    $<$<BOOL:${OPTSTEP_WERROR}>:-Werror>)
  # On Arm, GCC's notes on how its old releases passed arguments run to thousands of lines.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-psabi>)
endfunction()

# Compiles the target as one file, which builds faster and lets its files be inlined into one
# another. So the names in its anonymous namespaces must differ.
function(optstep_unity_build target)
  # clang's analyzer looks inside included sources only under this prefix.
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 UNITY_BUILD_FILENAME_PREFIX UnifiedSource)
endfunction()

# For code that goes into a library. Only explicit FMAs fuse and a host's fast-math is undone,
# so that every ISA rounds alike.
function(optstep_library_options target)
  optstep_compile_options(${target})
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-fast-math
    $<$<CXX_COMPILER_ID:GNU>:-fno-allow-store-data-races>)  # the rest of -Ofast
  # Errors travel as exceptions up to the C layer, whatever the host does in its own code.
  target_compile_options(${target} PRIVATE -fexceptions -frtti)
  if(WIN32)
    target_compile_definitions(${target} PRIVATE NOMINMAX WIN32_LEAN_AND_MEAN)
  elseif(CMAKE_SIZEOF_VOID_P EQUAL 4)
    target_compile_definitions(${target} PRIVATE _FILE_OFFSET_BITS=64)
  endif()
  # No code reads errno or runs with traps on, and without them more loops become vectors.
  target_compile_options(${target} PRIVATE -fno-math-errno -fno-trapping-math)
  # Padding before the targets of jumps adds size and no speed.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-align-jumps>)
  # A host that names no build type still wants a fast step, and its LTO would mix the ISAs' code.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3> -fno-lto)
  set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION OFF UNITY_BUILD OFF)
endfunction()
