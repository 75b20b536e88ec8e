#!/bin/bash
# Runs the Python tests against the optstep installed in OPTSTEP_PREFIX. The python on PATH needs
# torch, numpy, safetensors and pytest. Arguments go to pytest.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=tests/bindings/python/environment.sh
source "$root/tests/bindings/python/environment.sh"
exec python -m pytest -q -rs -p no:cacheprovider "$root/tests/bindings/python" "$@"
