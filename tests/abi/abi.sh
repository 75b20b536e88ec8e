#!/usr/bin/env bash
# Usage: abi.sh exports|facts|types|refresh LIBRARY DESCRIBE
#   exports  the library exports just what opt.h declares, and is linked as it should be
#   facts    every line of facts.txt still holds: constants, rules, options, defaults, state names
#   types    abidiff finds nothing but additions since liboptstep.abi
#   refresh  rewrites those two files
set -euo pipefail
export LC_ALL=C
here=$(dirname "$0")
include=$here/../../include
library=$2
describe=$3

dump_types() {
  abidw --headers-dir "$include" --drop-private-types --suppressions "$here/private.abignore" \
    --exported-interfaces-only --drop-undefined-syms --no-corpus-path --no-comp-dir-path \
    --no-elf-needed --no-show-locs --short-locs --type-id-style hash \
    --out-file "$library.abi" "$library"
  # Without the layouts, abidiff would pass any change to them.
  grep -q "name='opt_error' size-in-bits" "$library.abi" ||
    { echo "abidw found no layouts of opt.h's types in $library" && exit 1; }
}

case $1 in
  exports)
    diff --unified --label declared --label exported \
      <(grep -oP '^OPT_API .*?\Kopt_\w+(?=\()' "$include/optstep/opt.h" | sort) \
      <(nm --dynamic --defined-only "$library" | grep -vP ' A OPTSTEP_|@OPTSTEP_PRIVATE$' |
        grep -oP '^\w+ . \K[^@]+' | sort)
    dynamic=$(readelf --dynamic "$library")
    echo "$dynamic"
    [[ $dynamic == *'soname: [liboptstep.so.1]'* && $dynamic == *NODELETE* ]]
    [[ $dynamic != *'[lib'*blas* && $dynamic != *'[libmpi'* ]]
    ;;
  facts)
    facts=$("$describe")
    lost=$(comm -23 <(sort "$here/facts.txt") <(sort <<<"$facts"))
    [[ -z $lost ]] || { printf 'No longer true:\n%s\n' "$lost" && exit 1; }
    ;;
  types)
    dump_types
    abidiff --no-added-syms "$here/liboptstep.abi" "$library.abi"
    ;;
  refresh)
    "$describe" | awk '!seen[$0]++' >"$here/facts.txt"
    dump_types
    cp "$library.abi" "$here/liboptstep.abi"
    ;;
  *) exit 2 ;;
esac
