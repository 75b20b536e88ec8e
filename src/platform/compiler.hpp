// What standard C++ lacks, or leaves to the target.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace optstep {

static_assert(std::endian::native == std::endian::little,
              "the 16-bit formats and the checkpoints are little-endian");

// Whether the flags of this file allow an FMA instruction, for floats and doubles.
#if (defined(__FP_FAST_FMAF) && defined(__FP_FAST_FMA)) || defined(__FMA__) ||    \
    defined(__ARM_FEATURE_FMA) || defined(__riscv_d) || defined(__powerpc64__) || \
    defined(__loongarch_double_float)
constexpr bool kTargetHasFma = true;
#else
constexpr bool kTargetHasFma = false;
#endif

// A hint, which may name any address. It is always inlined, since kernels may not share code.
template <bool ToWrite>
[[gnu::always_inline]] inline void prefetch_line(const void *address) {
  __builtin_prefetch(address, ToWrite);
}

// GCC drops calls to a function that only prefetches, unless it ends with this.
[[gnu::always_inline]] inline void keep_prefetches() { asm volatile(""); }

// Sizes that do not fit stop here. No allocation has so many bytes, and rounding it up is safe.
inline constexpr std::size_t kTooLarge = SIZE_MAX / 2 + 1;

constexpr std::size_t size_sum(std::size_t a, std::size_t b) {
  std::size_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) || sum > kTooLarge ? kTooLarge : sum;
}
constexpr std::size_t size_product(std::size_t a, std::size_t b) {
  std::size_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product > kTooLarge ? kTooLarge : product;
}

}  // namespace optstep
