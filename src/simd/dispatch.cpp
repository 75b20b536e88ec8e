#include <strings.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>

#include "simd/kernels.hpp"

namespace optstep {

#if defined(__x86_64__)
namespace sse2 {
extern const Kernels kTable;
}
namespace avx2 {
extern const Kernels kTable;
}
namespace avx512 {
extern const Kernels kTable;
}
#else
namespace neon {
extern const Kernels kTable;
}
#endif

namespace {

// An ISA's level is its place here; NEON is level with SSE2.
constexpr std::array kCaps{"sse2", "avx2", "avx512"};

#if defined(__x86_64__)
// Clang's __builtin_cpu_supports does not know F16C. CPUID is slow in a virtual machine.
bool has_f16c() {
  static const bool answer = [] {
    unsigned eax = 0;
    unsigned ebx = 0;
    unsigned ecx = 0;
    unsigned edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  }();
  return answer;
}
#endif

const Kernels &best_up_to([[maybe_unused]] std::size_t level) {
#if defined(__x86_64__)
  // Unlike the detection in older xsimd, these also ask whether the OS saves the registers.
  __builtin_cpu_init();
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                          __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  if (level >= 2 && has_avx2 && has_avx512) return avx512::kTable;
  return level >= 1 && has_avx2 ? avx2::kTable : sse2::kTable;
#else
  return neon::kTable;
#endif
}

}  // namespace

const Kernels *choose_kernels(const char *cap) {
  if (*cap == '\0') return &best_up_to(kCaps.size());
  if (strcasecmp(cap, "neon") == 0) return &best_up_to(0);
  const auto *found =
      std::ranges::find_if(kCaps, [&](const char *name) { return strcasecmp(cap, name) == 0; });
  return found == kCaps.end() ? nullptr : &best_up_to(found - kCaps.begin());
}

}  // namespace optstep
