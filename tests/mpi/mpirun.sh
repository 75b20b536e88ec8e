#!/usr/bin/env bash
# Usage: mpirun.sh RANKS COMMAND...
# Runs ranks on this machine alone: as any user, on any number of cores, over shared memory or,
# with TRANSPORT=tcp, over loopback.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,${TRANSPORT:-vader}
export OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
# A waiting rank would otherwise spin on a core that another needs.
export OMPI_MCA_mpi_yield_when_idle=${OMPI_MCA_mpi_yield_when_idle:-1}
# Open MPI does not free what it allocates at start-up.
export ASAN_OPTIONS=${ASAN_OPTIONS:+$ASAN_OPTIONS:}detect_leaks=0
exec "${MPIEXEC:-mpiexec}" --bind-to none -n "$@"
