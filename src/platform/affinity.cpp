#include "platform/affinity.hpp"

#if defined(__linux__)
#include <sched.h>
#endif

#include <algorithm>
#include <thread>

namespace optstep {

CpuSet allowed_cpus() {
#if defined(__linux__)
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    CpuSet cpus;
    for (std::size_t cpu = 0; cpu < kMaxCpus; ++cpu) cpus[cpu] = CPU_ISSET(cpu, &allowed);
    return cpus;
  }
#endif
  return ~CpuSet() >>
         (kMaxCpus - std::min<std::size_t>(std::thread::hardware_concurrency(), kMaxCpus));
}

}  // namespace optstep
