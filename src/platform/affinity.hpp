// The CPUs that this thread may run on.
#pragma once

#include <bitset>
#include <cstddef>

namespace optstep {

inline constexpr std::size_t kMaxCpus = 1024;
using CpuSet = std::bitset<kMaxCpus>;

// All of the machine's, where the OS does not say.
CpuSet allowed_cpus();

}  // namespace optstep
