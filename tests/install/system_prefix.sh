#!/usr/bin/env bash
# Usage: system_prefix.sh BUILD_FOLDER LIBDIR
# Stages an install for /usr. A -I or -L for it would put the system's files before a user's own.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"

DESTDIR=$work cmake --install "$1" --prefix /usr --component liboptstep-dev
read -r flags < <(PKG_CONFIG_PATH=$work/usr/$2/pkgconfig pkg-config --cflags --libs optstep)
[[ $flags == -loptstep ]] || fail "pkg-config gives $flags"
