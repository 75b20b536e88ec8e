#!/usr/bin/env bash
# Usage: moved.sh BUILD_FOLDER LIBDIR
# Installs a build, moves the tree, and uses it where it now lies.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"

for component in liboptstep1 liboptstep-dev; do
  cmake --install "$1" --prefix "$work/installed" --component $component
done
mv installed moved
if grep -rIF -e "$work" -e "$1" moved; then fail "an installed file holds an absolute path"; fi

export PKG_CONFIG_PATH=$work/moved/$2/pkgconfig
use_installed -DCMAKE_PREFIX_PATH="$work/moved"
