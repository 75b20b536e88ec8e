#!/usr/bin/env bash
# Tests the Julia package against the install in OPTSTEP_PREFIX, which it finds by pkg-config.
set -euo pipefail
# shellcheck source=tests/bindings/environment.bash
source "$(dirname "$0")/environment.bash"

# The package needs only the standard library. Without a registry or a network, the tests with
# Optimisers.jl, Flux and Lux are skipped, and say so.
export JULIA_PKG_OFFLINE=true JULIA_PKG_SERVER="" JULIA_PKG_PRECOMPILE_AUTO=0
# A project of its own, since one version of Julia cannot use another's manifest.
julia --startup-file=no --project="$scratch" -e '
  using Pkg
  empty!(Pkg.Registry.DEFAULT_REGISTRIES)
  Pkg.develop(path="capi/bindings/julia")
  Pkg.test("Optstep"; julia_args=["--threads=2"])'
