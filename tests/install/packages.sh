#!/usr/bin/env bash
# Usage: packages.sh FOLDER
# Uses the tarball and the .deb packages in FOLDER. It needs root: it installs the packages on
# this machine, and removes them again.
packages=$(realpath "$1")
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"

tar -xf "$packages"/optstep-*.tar.gz --one-top-level=unpacked --strip-components=1
PKG_CONFIG_PATH=$work/unpacked/lib/pkgconfig use_installed -DCMAKE_PREFIX_PATH="$work/unpacked"
rm -r unpacked find_package

if pkg-config --exists optstep; then fail "optstep is installed already, and would be replaced"; fi
mapfile -t names < <(find "$packages" -maxdepth 1 -name '*.deb' -exec dpkg-deb -f {} Package \;)
trap 'dpkg --purge "${names[@]}"; rm -rf "$work"' EXIT
dpkg --install "$packages"/*.deb
use_installed
[[ $(readelf -d shared) != *PATH* ]] || fail "a program gets a run path into /usr"
[[ $(pkg-config --cflags --libs optstep) != *-[IL]* ]] || fail "pkg-config names folders in /usr"
# Julia loads the library by this name.
[[ $(/sbin/ldconfig -p) == *liboptstep.so.1* ]] || fail "the loader's cache lacks the library"
