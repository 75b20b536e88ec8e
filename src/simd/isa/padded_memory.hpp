// load_short and store_short for an ISA without masks of bytes, by way of a padded copy.
#pragma once

#include <array>

#include "simd/isa/register.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// Copies up to a register's even number of bytes as two overlapping pieces.
template <std::size_t Piece = kRegisterBytes / 2>
inline void copy_short(std::byte *to, const std::byte *from, std::size_t bytes) {
  if (bytes >= Piece) {
    std::memcpy(to, from, Piece);
    std::memcpy(to + bytes - Piece, from + bytes - Piece, Piece);
  } else if constexpr (Piece > 2) {
    copy_short<Piece / 2>(to, from, bytes);
  }
}
[[gnu::noinline]] inline Words load_short_words(const void *from, std::size_t bytes) {
  if (bytes == kRegisterBytes) return load_register<std::uint32_t>(from);
  std::array<std::byte, kRegisterBytes> padded{};
  copy_short(padded.data(), static_cast<const std::byte *>(from), bytes);
  return load_register<std::uint32_t>(padded.data());
}
[[gnu::noinline]] inline void store_short_words(void *to, Words x, std::size_t bytes) {
  std::array<std::byte, kRegisterBytes> padded;
  store_register(padded.data(), x);
  copy_short(static_cast<std::byte *>(to), padded.data(), bytes);
}
template <class T>
inline Register<T> load_short(const void *from, std::size_t bytes) {
  return reinterpret<T>(load_short_words(from, bytes));
}
template <class T>
inline void store_short(void *to, Register<T> x, std::size_t bytes) {
  store_short_words(to, reinterpret<std::uint32_t>(x), bytes);
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
