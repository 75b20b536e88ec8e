#!/usr/bin/env bash
# Usage: python.sh SOURCE...
# Has pip install each source (a wheel, an sdist, a folder or a git URL) in a new environment
# outside the checkout, and runs the NumPy quickstart there.
set -euo pipefail
quickstart=$(realpath "$(dirname "$0")/../../examples/python/quickstart_numpy.py")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for source; do
  python3 -m venv --clear "$work/environment"
  "$work/environment/bin/pip" install --quiet --disable-pip-version-check "$source"
  (cd "$work" && environment/bin/python -I "$quickstart") | grep -Fx 'y = 2.00 x + 1.00'
done
