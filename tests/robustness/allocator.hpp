// Replaces operator new and calloc in the whole program, to count allocations and refuse them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace optstep::test {

// Runs `action` and returns how many allocations it asked for. Numbering them from 0, those from
// `first_refused` to `last_refused` fail.
size_t count_allocations(const std::function<void()> &action, size_t first_refused = SIZE_MAX,
                         size_t last_refused = SIZE_MAX);

}  // namespace optstep::test
