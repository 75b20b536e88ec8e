#!/usr/bin/env bash
# Usage: gaussians.sh PROGRAM. The model grows, fits the picture, and resumes bit for bit.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

"$1" 1500 "$folder/whole" | tee "$folder/log"
"$1" 650 "$folder/resumed"
"$1" 850 "$folder/resumed" "$folder/picture.pgm"
cmp "$folder/whole" "$folder/resumed"
awk 'NR == 1 { count = $3; decibels = $5 } END { exit !($3 > 2 * count && $5 > decibels + 6) }' \
  "$folder/log"
