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

// The registers that the OS saves, as XCR0 lists them.
unsigned saved_registers() {
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

// __builtin_cpu_supports would need a support library that some toolchains lack.
CpuFeatures detect() {
  constexpr unsigned kAvxRegisters = 0x06;
  constexpr unsigned kAvx512Registers = 0xE0;
  if (!has_all(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return {};
  const unsigned saved = saved_registers();
  const unsigned extended = cpuid(7, 0).ebx;
  CpuFeatures has;
  has.avx2 = has_all(saved, kAvxRegisters) && has_all(extended, bit_AVX2);
  has.avx512 =
      has.avx2 && has_all(saved, kAvx512Registers) &&
      has_all(extended, bit_AVX512F | bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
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
