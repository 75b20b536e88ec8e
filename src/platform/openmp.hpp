// The host's OpenMP threads, used so that the runtime has no cause to hang or to exit.
// In a build without OpenMP every team is the calling thread alone.
#pragma once

#include <cstddef>

namespace optstep::openmp {

// `limit`, or OpenMP's own setting if that is 0. But 1 in a forked child, where libgomp would wait
// for threads that were left in the parent.
int team_size(int limit);

// Readies a team of `threads` for this thread, or of as many as the OS will give, and returns its
// size. It costs nothing if the team is there from the last time.
int start_team(int threads);

// Calls task(data, index) for each index below `tasks`, on a team that start_team has just readied.
void run(int threads, std::size_t tasks, void (*task)(void *data, std::size_t index), void *data);

}  // namespace optstep::openmp
