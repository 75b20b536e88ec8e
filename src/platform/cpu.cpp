#include "platform/cpu.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace optstep {
namespace {

#if defined(__x86_64__)
struct Leaf {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

// Zeros, if the CPU has no such leaf.
Leaf cpuid(unsigned leaf, unsigned subleaf) {
  Leaf out;
  __get_cpuid_count(leaf, subleaf, &out.eax, &out.ebx, &out.ecx, &out.edx);
  return out;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// __builtin_cpu_supports asks the OS too, but clang 14's does not know F16C.
CpuFeatures detect() {
  __builtin_cpu_init();
  CpuFeatures has;
  has.avx2 = __builtin_cpu_supports("avx2") && has_all(cpuid(1, 0).ecx, bit_FMA | bit_F16C);
  has.avx512 = has.avx2 && __builtin_cpu_supports("avx512f") &&
               has_all(cpuid(7, 0).ebx, bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
  has.avx512_bf16 = has.avx512 && has_all(cpuid(7, 1).eax, bit_AVX512BF16);
  return has;
}
#else
CpuFeatures detect() { return {}; }
#endif

}  // namespace

const CpuFeatures &cpu_features() {
  static const CpuFeatures features = detect();  // CPUID is slow in a virtual machine
  return features;
}

}  // namespace optstep
