// Finding out whether the OS has room for more threads.
#pragma once

#include <cstddef>

namespace optstep {

// Starts up to `wanted` threads side by side, ends them, and returns how many there were. Their
// room is free again on return. A `stack_bytes` of 0 means the system's default.
int count_startable_threads(int wanted, std::size_t stack_bytes);

}  // namespace optstep
