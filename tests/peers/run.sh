#!/bin/bash
# Compares the optstep installed in OPTSTEP_PREFIX with other optimizers; see --help. The python on
# PATH needs the packages in requirements.txt.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=tests/bindings/python/environment.sh
source "$here/../bindings/python/environment.sh"
exec python "$here/compare.py" "$@"
