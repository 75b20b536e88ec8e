#!/usr/bin/env bash
# Usage: example.sh FASHION_MNIST_MPI
# A run that begins on three ranks and resumes on two ends where one rank's run does.
set -euo pipefail
mpirun=$(realpath "$(dirname "$0")/mpirun.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# The last batch has two examples, which leaves one of three ranks with none.
train=("$1" --examples 1002 --batch 100 --epochs 2)
"$mpirun" 1 "${train[@]}" | tee alone
"$mpirun" 3 "${train[@]}" --stop-after 1 --checkpoint state
"$mpirun" 2 "${train[@]}" --resume state | tee resumed
awk '/^epoch  2/ { loss[n++] = $4 }
     END { exit !(n == 2 && loss[0] < 1.2 && (loss[0] - loss[1]) ^ 2 < 0.002 ^ 2) }' alone resumed
