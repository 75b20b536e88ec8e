#!/usr/bin/env bash
# Usage: killed_save.sh MPI_TEST
# A rank dies in the middle of a save, and the next job resumes from the save before it.
set -euo pipefail
mpirun=$(realpath "$(dirname "$0")/mpirun.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

if "$mpirun" 3 "$1" --gtest_filter=Killed.InItsSecondSave; then
  echo "FAILED: no rank died" && exit 1
fi
ls .optstep-*.tmp # the second save had begun
"$mpirun" 2 "$1" --gtest_filter=Killed.AndTheFirstLoads
