# Cross-builds with the zig on the path, for ZIG_TARGET: x86_64-linux-musl or aarch64-macos.12.0, say.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_TARGET)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ZIG_TARGET})
set(CMAKE_C_COMPILER zig cc -target ${ZIG_TARGET})
set(CMAKE_CXX_COMPILER zig c++ -target ${ZIG_TARGET})
foreach(language C CXX)
  set(CMAKE_${language}_ARCHIVE_CREATE "zig ar qcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_ARCHIVE_FINISH "")
  # Unless told, zig adds debug information, and UBSan when it does not optimize.
  # Its clang 20 takes what a local span points to for a local.
  set(CMAKE_${language}_FLAGS_INIT "-g0 -fno-sanitize=undefined -Wno-return-stack-address")
endforeach()
if(ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_SYSTEM_VERSION 21)  # macOS 12
  # zig brings a libc++ of its own. This has it refuse what that of macOS 12 lacks.
  set(availability _LIBCPP_HAS_VENDOR_AVAILABILITY_ANNOTATIONS)
  string(APPEND CMAKE_CXX_FLAGS_INIT " -U${availability} -D${availability}=1")
  set(CMAKE_INSTALL_NAME_TOOL false)  # CMake wants one, but only an install would run it
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()
