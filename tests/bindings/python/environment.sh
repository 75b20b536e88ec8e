# shellcheck shell=bash
# Source this to let Python import the package, built on the optstep installed in OPTSTEP_PREFIX.
# Only the extension is compiled. The python on PATH needs scikit-build-core and nanobind.
: "${OPTSTEP_PREFIX:?set it to the prefix where optstep is installed}"
checkout=$(realpath "${BASH_SOURCE[0]%/*}/../../..")
built=$checkout/build/python/$(python -c 'import os, sys; print(os.path.basename(sys.prefix))')
python -m pip install "$checkout" --quiet --root-user-action ignore --no-build-isolation --no-deps \
  --upgrade --target "$built/site" -C build-dir="$built/objects" \
  -C cmake.define.OPTSTEP_USE_INSTALLED=ON -C cmake.define.OPTSTEP_WERROR="${OPTSTEP_WERROR:-OFF}" \
  -C cmake.define.optstep_ROOT="$(realpath "$OPTSTEP_PREFIX")" >&2
export PYTHONPATH=$built/site${PYTHONPATH:+:$PYTHONPATH}
