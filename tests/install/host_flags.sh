#!/usr/bin/env bash
# Takes the checkout into projects with flags of their own, and checks without compiling it that
# the library would be built as it is without them.
# shellcheck source=tests/install/common.sh
source "$(dirname "$0")/common.sh"
checkout=$(realpath "$consumer/../../..")

# Usage: describe FLAGS. What each target's code would see of the CPU, of fast-math and of
# exceptions; and any start-up code for fast-math that the library would be linked with.
describe() {
  configure_consumer add_subdirectory -DCHECKOUT="$checkout" -DCMAKE_CXX_FLAGS="$1" -GNinja >&2
  cd add_subdirectory
  local command targets=' '
  while read -r command; do
    if [[ $command =~ CMakeFiles/([a-z0-9_]+)\.dir/.*' -c ' ]]; then
      [[ $targets != *" ${BASH_REMATCH[1]} "* ]] || continue
      targets+="${BASH_REMATCH[1]} "
      echo "${BASH_REMATCH[1]}"
      eval "${command%% -MD *} -dM -E -x c++ /dev/null" |
        grep -E '__(AVX2|AVX512F|FMA|SSE3|EXCEPTIONS|[A-Z_]*MATH(_ONLY)?|NO_SIGNED_ZEROS)(__)? ' | sort
    elif [[ $command == *' -shared '* ]]; then
      echo linked
      # clang wants the objects to exist, and the driver only prints what it would run.
      command=$(sed -E 's/[^ ]+\.o //g; s/ && :$//' <<<"$command")
      eval "$command /dev/null -###" 2>&1 | grep -o crtfastmath || true
    fi
  done < <(ninja -t commands optstep)
}

plain=$(describe '')
[[ $plain == *optstep_core*linked* ]] || fail "found no commands: $plain"
hosts=(-Ofast '-ffast-math -fno-exceptions' '-funsafe-math-optimizations -ffinite-math-only')
[[ $(uname -m) != x86_64 ]] || hosts+=('-mavx2 -mfma' '-march=native -mavx512f')
for flags in "${hosts[@]}"; do
  diff <(echo "$plain") <(describe "$flags") || fail "a host's $flags changes the library"
done
