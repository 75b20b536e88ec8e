#!/bin/bash
# Races the optstep installed in OPTSTEP_PREFIX to a loss; see --help, and run.sh for what it needs.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=tests/bindings/python/environment.sh
source "$here/../bindings/python/environment.sh"
exec python "$here/time_to_loss.py" "$@"
