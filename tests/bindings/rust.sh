#!/usr/bin/env bash
# Tests the Rust crate and the candle example against the install in OPTSTEP_PREFIX.
set -euo pipefail
# shellcheck source=tests/bindings/environment.bash
source "$(dirname "$0")/environment.bash"

# Clippy runs as the compiler of our crates, so that no dependency is built a second time for it.
export RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings RUSTDOCFLAGS=-Dwarnings

cd capi/bindings/rust
cargo fmt --check
cargo build --locked --quiet
cargo test --locked --quiet --all-features --no-fail-fast -- --include-ignored
cargo doc --locked --quiet --all-features --no-deps
diff <(cargo run --locked --quiet --all-features --example quickstart) - <<<'[1.000, -2.000, 3.000]'
diff <(cargo run --locked --quiet --all-features --example lbfgs) - <<<'[1.000, 1.000]'
# Building the package would build the library again, so only its contents are compared.
diff <(cargo package --locked --quiet --allow-dirty --list | sed -n 's|^library/||p' | sort) \
  <(cd ../../.. && find CMakeLists.txt capi cmake include src -name bindings -prune -o -type f -print | sort)

cd ../../../examples/candle
cargo fmt --check
cargo build --locked --quiet --bench step
cargo test --locked --quiet --lib
cargo run --locked --quiet
