// Ranks over MPI. This is the only code that calls it.
#pragma once

#include <mpi.h>

#include <memory>

#include "shard/ranks.hpp"

namespace optstep {

// Collective. Throws std::invalid_argument unless MPI is running and `comm` is an
// intracommunicator.
std::unique_ptr<Ranks> connect(MPI_Comm comm);

}  // namespace optstep
