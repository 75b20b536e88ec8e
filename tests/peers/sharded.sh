#!/usr/bin/env bash
# Usage: sharded.sh MPI_STEPS_MODULE [ARGS]
# Runs sharded.py on two ranks. The python on PATH needs torch. With TRANSPORT=tcp, MPI goes over
# loopback as gloo does, in place of shared memory.
set -euo pipefail
here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
OMPI_MCA_mpi_yield_when_idle=0 OMP_NUM_THREADS=1 \
  "$here/../mpi/mpirun.sh" 2 python "$here/sharded.py" "$(realpath "$1")" "$work/rendezvous" "${@:2}"
