#!/bin/bash
# Trains under real frameworks with the optstep installed in OPTSTEP_PREFIX. The python on PATH
# needs the packages in tests/peers/requirements.txt. Arguments go to pytest.
set -euo pipefail
here=$(dirname "$0")
# shellcheck source=tests/bindings/python/environment.sh
source "$here/../bindings/python/environment.sh"
exec python -m pytest -q -rs -p no:cacheprovider "$here" "$@"
