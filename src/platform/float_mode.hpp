// The floating-point mode in which the library computes.
#pragma once

#include <array>
#include <cfenv>
#include <cstdint>

namespace optstep {

// For its lifetime this thread rounds to nearest, traps nothing and flushes denormals, which
// decaying moments are full of and which cost several times as much. The caller's mode and
// exception flags then return.
class FloatMode {
 public:
  // A new thread inherits its creator's mode, and OpenMP's go on to serve the host. So a call that
  // may start threads is made under `keep`.
  enum class Denormals { flush, keep };

  FloatMode(const FloatMode &) = delete;
  FloatMode &operator=(const FloatMode &) = delete;

  // The clobbers below keep loads and stores of results on their side of the change.
#if defined(__x86_64__) || defined(__SSE_MATH__)
  explicit FloatMode(Denormals denormals = Denormals::flush) : saved_(__builtin_ia32_stmxcsr()) {
    const unsigned flush = denormals == Denormals::flush ? kFlushToZero | kDenormalsAreZero : 0;
    set(kMaskAll | flush | (saved_ & kFlags));
  }
  ~FloatMode() { set(saved_); }

 private:
  static constexpr unsigned kFlags = 0x3F;
  static constexpr unsigned kDenormalsAreZero = 0x40;
  static constexpr unsigned kMaskAll = 0x1F80;
  static constexpr unsigned kFlushToZero = 0x8000;

  static void set(unsigned mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }

  unsigned saved_;

#if defined(__MINGW32__) || defined(__i386__)
  // Here the C library computes on the x87, which has a mode of its own.
  struct X87Mode {
    X87Mode() {
      static constexpr std::uint16_t kMaskAllAtFullPrecision = 0x37F;
      asm volatile("fnstenv %0\n\tfldcw %1"
                   : "=m"(saved)
                   : "m"(kMaskAllAtFullPrecision)
                   : "memory");
    }
    ~X87Mode() { asm volatile("fldenv %0" : : "m"(saved) : "memory"); }

    std::array<std::uint32_t, 7> saved;
  } x87_;
#endif
#elif defined(__aarch64__)
  explicit FloatMode(Denormals denormals = Denormals::flush) {
    const std::uint64_t mode = denormals == Denormals::flush ? kFlushToZero : 0;
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control_), "=r"(status_));
    asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
  }
  ~FloatMode() {
    asm volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(control_), "r"(status_) : "memory");
  }

 private:
  static constexpr std::uint64_t kFlushToZero = 1U << 24U;

  std::uint64_t control_ = 0;
  std::uint64_t status_ = 0;
#elif defined(__arm__) && defined(__ARM_FP)
  explicit FloatMode(Denormals denormals = Denormals::flush) {
    asm volatile("vmrs %0, fpscr" : "=r"(saved_));
    set(denormals == Denormals::flush ? kFlushToZero : 0);
  }
  ~FloatMode() { set(saved_); }

 private:
  static constexpr std::uint32_t kFlushToZero = 1U << 24U;

  static void set(std::uint32_t mode) { asm volatile("vmsr fpscr, %0" : : "r"(mode) : "memory"); }

  std::uint32_t saved_ = 0;
#else
  // Standard C++ cannot flush denormals, and RISC-V and POWER have no such mode for all types.
  explicit FloatMode(Denormals /*denormals*/ = Denormals::flush) {
    std::feholdexcept(&saved_);
    std::fesetround(FE_TONEAREST);
  }
  ~FloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace optstep
