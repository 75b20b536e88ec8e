#!/bin/bash
# Tests the Python package, built on the optstep installed in OPTSTEP_PREFIX. The python on PATH
# needs the packages in requirements.txt. Arguments go to pytest.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/bindings/python/environment.sh
source "$here/python/environment.sh"
# shellcheck source=tests/bindings/environment.bash
source "$here/environment.bash"
python -m pytest -q -rs -p no:cacheprovider "$here/python" "$@"
