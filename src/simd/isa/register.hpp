// The type of one register of the ISA, and moving it to and from memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(OPTSTEP_PORTABLE)
#include "simd/isa/portable_register.hpp"
#else
// GCC 12 warns of the deliberately undefined operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop
#endif

namespace optstep::OPTSTEP_ISA {
namespace {  // nothing built for one ISA may be the copy that the linker keeps for another

template <class T>
#if defined(OPTSTEP_PORTABLE)
using Register = PortableRegister<T>;
#elif defined(__AVX512F__)
using Register = xsimd::batch<T, xsimd::avx512bw>;
#elif defined(__AVX2__)
using Register = xsimd::batch<T, xsimd::avx2>;
#elif defined(__x86_64__)
using Register = xsimd::batch<T, xsimd::sse2>;
#else
using Register = xsimd::batch<T, xsimd::neon64>;
#endif

using Floats = Register<float>;
using Doubles = Register<double>;
using Words = Register<std::uint32_t>;
using Halves = Register<std::uint16_t>;  // as many as two Words have lanes

inline constexpr std::size_t kRegisterBytes = sizeof(Floats);

template <class To, class From>
inline Register<To> reinterpret(Register<From> x) {
  return (typename Register<To>::register_type)x.data;  // NOLINT(google-readability-casting)
}

template <class T>
inline Register<T> load_register(const void *from) {
  typename Register<T>::register_type x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class T>
inline void store_register(void *to, Register<T> x) {
  const typename Register<T>::register_type value = x;
  std::memcpy(to, &value, sizeof value);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
