#!/bin/bash
# Prints the table of docs/precision.md: the demo's test accuracy in each precision, over 5 seeds.
set -euo pipefail
demo=${1:?usage: precision_table.sh PATH/TO/fashion_mnist}
export LC_ALL=C OPENBLAS_NUM_THREADS=1

# The bytes of a parameter and its gradient, then the demo's arguments. The first is the baseline.
modes=(
  "8 --params f32"
  "16 --params f64"
  "8 --params f32 state_bits=16"
  "8 --params f32 state_bits=8"
  "4 --params bf16"
  "4 --params bf16 master_weights=1"
  "4 --params bf16 state_bits=16"
  "4 --params bf16 state_bits=8"
  "4 --params f16 dynamic_loss_scale=1"
  "4 --params f16 dynamic_loss_scale=1 master_weights=1"
)

echo "| Mode | State, bytes | With parameter and gradient | Mean accuracy, % | Lowest to highest | Against f32 |"
echo "|---|--:|--:|--:|--:|--:|"
for mode in "${modes[@]}"; do
  read -r own_bytes arguments <<<"$mode"
  for seed in 1 2 3 4 5; do
    # shellcheck disable=SC2086 # the arguments are separate words
    "$demo" adamw $arguments --epochs 6 --seed "$seed"
  done | sed -nE "s/.* ([0-9.]+) bytes of state.*/state \1/p; s/^epoch +6 .* ([0-9.]+)%.*/accuracy \1/p"
  echo "mode $own_bytes $arguments"
done | awk '
  $1 == "state" { state = $2 }
  $1 == "accuracy" {
    if (runs++ == 0) low = high = $2
    if ($2 < low) low = $2
    if ($2 > high) high = $2
    sum += $2
  }
  $1 == "mode" {
    mean = sum / runs
    if (!baseline) baseline = mean
    printf "| `%s` | %.2f | %.2f | %.2f | %.2f to %.2f | %+.2f |\n",
           substr($0, index($0, "--")), state, state + $2, mean, low, high, mean - baseline
    runs = sum = 0
  }'
