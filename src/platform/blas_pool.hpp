// Another pool of threads in the host, which competes with OpenMP's for the cores.
#pragma once

namespace optstep {

// Whether the program links an OpenBLAS that runs several threads of its own, outside OpenMP.
bool host_runs_blas_pool();

}  // namespace optstep
