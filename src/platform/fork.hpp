// Whether this process is a fork of another, whose threads it therefore lacks.
#pragma once

namespace optstep {

// Call once, as the library is loaded. `runtime` is a function of the library that keeps threads.
void watch_for_forks(const void *runtime);

// Whether a fork may have left that library with records of threads that do not exist.
bool is_forked_child();

}  // namespace optstep
