# Cross-builds with the zig on the path, for ZIG_TARGET: x86_64-linux-musl or aarch64-macos.12.0, say.
# zig compiles each runtime that it links statically, which takes longer than our own code. So musl
# is linked dynamically, and for macOS, MACOS_LIBCXX may name a libc++.dylib.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_TARGET MACOS_LIBCXX)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ZIG_TARGET})
set(CMAKE_C_COMPILER zig cc)
set(CMAKE_CXX_COMPILER zig c++)
foreach(language C CXX)
  set(CMAKE_${language}_COMPILER_TARGET ${ZIG_TARGET})
  set(CMAKE_${language}_ARCHIVE_CREATE "zig ar qcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_ARCHIVE_FINISH "")
  # Unless told, zig adds debug information, and UBSan when it does not optimize.
  # Its clang 20 takes what a local span points to for a local.
  set(CMAKE_${language}_FLAGS_INIT "-g0 -fno-sanitize=undefined -Wno-return-stack-address")
endforeach()
if(ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_SYSTEM_VERSION 21)  # macOS 12
  # This has zig's headers refuse what the libc++ of macOS 12 lacks.
  set(availability _LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS)
  string(APPEND CMAKE_CXX_FLAGS_INIT " -U${availability} -D${availability}=1")
  if(MACOS_LIBCXX)
    set(link_flags "-nostdlib++ ${MACOS_LIBCXX}")
  endif()
  set(CMAKE_INSTALL_NAME_TOOL false)  # CMake wants one, but only an install would run it
else()
  set(CMAKE_SYSTEM_NAME Linux)
  set(link_flags -dynamic)
endif()
# With the same flags for every link, it compiles the remaining ones once.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-O2 -s ${link_flags}")
set(CMAKE_SHARED_LINKER_FLAGS_INIT "-O2 -s ${link_flags}")
