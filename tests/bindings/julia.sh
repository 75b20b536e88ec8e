#!/usr/bin/env bash
# Tests the Julia package against the install in OPTSTEP_PREFIX, which it finds by pkg-config.
set -euo pipefail
# shellcheck source=tests/bindings/environment.bash
source "$(dirname "$0")/environment.bash"

# The package needs only the standard library. Without a registry or a network, the tests with
# Optimisers.jl, Flux and Lux are skipped, and say so.
export JULIA_PKG_OFFLINE=true JULIA_PKG_SERVER=
julia --startup-file=no --project=capi/bindings/julia \
  -e 'using Pkg; empty!(Pkg.Registry.DEFAULT_REGISTRIES); Pkg.test(julia_args=["--threads=2"])'
