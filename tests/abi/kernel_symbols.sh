#!/usr/bin/env bash
# Usage: kernel_symbols.sh OBJECT...
# Code built for one ISA must be reachable only through its table. If it had a global or weak
# name, the linker could choose it for a caller on a CPU that lacks the ISA; a dynamic
# initializer would run on every CPU.
set -euo pipefail
(($# > 0)) || { echo "no kernel objects given" >&2 && exit 1; }

status=0
for object in "$@"; do
  symbols=$(nm --defined-only --extern-only --demangle "$object")
  if [[ $(wc -l <<<"$symbols") != 1 || $symbols != *' '[DR]' '* ]]; then
    printf '%s must define its table alone, but defines:\n%s\n' "$object" "$symbols"
    status=1
  fi
  if [[ $(readelf --sections --wide "$object") == *.init_array* ]]; then
    echo "$object has a dynamic initializer"
    status=1
  fi
done
exit $status
