# shellcheck shell=bash
# Source this to let Python import examples/python and load the optstep in OPTSTEP_PREFIX.
: "${OPTSTEP_PREFIX:?set it to the prefix where optstep is installed}"
library=$(find "$(realpath "$OPTSTEP_PREFIX")"/lib*/ -maxdepth 2 -name liboptstep.so.1 -print -quit)
: "${library:?no liboptstep.so.1 is installed under $OPTSTEP_PREFIX}"
export OPTSTEP_LIBDIR=${library%/*}
export LD_LIBRARY_PATH=$OPTSTEP_LIBDIR${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
PYTHONPATH=$(realpath "${BASH_SOURCE[0]%/*}/../../../examples/python")${PYTHONPATH:+:$PYTHONPATH}
export PYTHONPATH
