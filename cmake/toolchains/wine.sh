#!/usr/bin/env bash
# Usage: wine.sh BUILD_FOLDER PROGRAM [ARGUMENTS]
# Runs a program under wine, with the build's DLL and the compiler's on its path.
set -euo pipefail
export WINEPREFIX=$1/wine WINEPATH=$1/capi WINEDEBUG=-all
export LC_ALL=C.UTF-8 # for the names of files
for dll in libstdc++-6.dll libwinpthread-1.dll; do
  WINEPATH+=";$(dirname "$(x86_64-w64-mingw32-g++-posix -print-file-name=$dll)")"
done
exec wine "${@:2}"
