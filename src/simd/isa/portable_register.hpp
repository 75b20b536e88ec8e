// A register for any CPU, with as much of xsimd's batch as we use. It is a vector of the
// compiler's, which becomes the CPU's own where there is one, and otherwise plain numbers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace optstep::OPTSTEP_ISA {
namespace {

inline constexpr std::size_t kPortableBytes = 16;

// In a class of its own, since GCC overlooks the attribute in the class that declares the type.
template <class T>
struct CompilerVector {
  using Type [[gnu::vector_size(kPortableBytes)]] = T;
};

template <class T>
struct PortableRegister {
  static constexpr std::size_t size = kPortableBytes / sizeof(T);

  using Self = PortableRegister;
  using Word = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  using Bits =
      typename CompilerVector<std::conditional_t<sizeof(T) == 2, std::uint16_t, Word>>::Type;
  using register_type = typename CompilerVector<T>::Type;

  register_type data;

  PortableRegister() = default;
  PortableRegister(register_type lanes) : data(lanes) {}
  explicit PortableRegister(T x) : data(x - register_type{}) {}  // a sum would lose -0
  operator register_type() const { return data; }

  [[nodiscard]] Bits bits() const { return (Bits)data; }
  static Self of(Bits bits) { return (register_type)bits; }

  friend Self operator+(Self a, Self b) { return a.data + b.data; }
  friend Self operator-(Self a, Self b) { return a.data - b.data; }
  friend Self operator*(Self a, Self b) { return a.data * b.data; }
  friend Self operator/(Self a, Self b) { return a.data / b.data; }
  friend Self operator&(Self a, Self b) { return of(a.bits() & b.bits()); }
  friend Self operator|(Self a, Self b) { return of(a.bits() | b.bits()); }
  friend Self operator^(Self a, Self b) { return of(a.bits() ^ b.bits()); }
  friend Self operator<<(Self a, int count) { return of(a.bits() << count); }
  friend Self operator>>(Self a, int count) { return of(a.bits() >> count); }

  // A lane of a mask is all ones or all zeros.
  friend Self operator<(Self a, Self b) { return of((Bits)(a.data < b.data)); }
  friend Self operator==(Self a, Self b) { return of((Bits)(a.data == b.data)); }
  friend Self select(Self mask, Self a, Self b) {
    return of((mask.bits() & a.bits()) | (~mask.bits() & b.bits()));
  }
  friend Self abs(Self a) { return a << 1 >> 1; }
};

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
