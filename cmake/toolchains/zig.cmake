# Cross-builds with the zig on the path, for ZIG_TARGET: x86_64-linux-musl or aarch64-macos.12.0, say.
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_TARGET)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ZIG_TARGET})
set(CMAKE_C_COMPILER zig cc -target ${ZIG_TARGET})
set(CMAKE_CXX_COMPILER zig c++ -target ${ZIG_TARGET})
foreach(language C CXX)
  set(CMAKE_${language}_ARCHIVE_CREATE "zig ar qcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_ARCHIVE_FINISH "")
  # Unless told, zig adds debug information, and UBSan when it does not optimize.
  set(CMAKE_${language}_FLAGS_INIT "-g0 -fno-sanitize=undefined")
endforeach()
if(ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_SYSTEM_VERSION 21)  # macOS 12
  set(CMAKE_INSTALL_NAME_TOOL false)  # CMake wants one, but only an install would run it
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()
