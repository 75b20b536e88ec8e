#include "stored_array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fashion {
namespace {

// Unlike <stdfloat>'s, these conversions have no branches or calls, so they vectorise.

std::uint32_t bits_of(float x) { return std::bit_cast<std::uint32_t>(x); }
float float_of(std::uint32_t bits) { return std::bit_cast<float>(bits); }

// Drops the low `count` bits, with ties to even.
std::uint32_t round_off(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

constexpr auto to_bf16 = [](float x) -> std::uint16_t {
  return std::isnan(x) ? 0x7fc0 : round_off(bits_of(x), 16);
};
constexpr auto from_bf16 = [](std::uint32_t half) { return float_of(half << 16); };

constexpr std::uint32_t kF16Infinity = 0x7c00;
constexpr std::uint32_t kF16LeastNormal = 0x400;
constexpr std::uint32_t kF16Rebias = (127 - 15) << 23;

// A NaN becomes Inf, which a step refuses alike.
constexpr auto to_f16 = [](float x) -> std::uint16_t {
  const float size = std::abs(x);
  const std::uint32_t normal = std::min(round_off(bits_of(size) - kF16Rebias, 13), kF16Infinity);
  // Floats just above a half are as far apart as fp16's subnormals.
  const std::uint32_t subnormal = bits_of(size + 0.5F) - bits_of(0.5F);
  return (bits_of(x) >> 16 & 0x8000) | (size < 0x1p-14F ? subnormal : normal);
};

// For finite values, which parameters are.
constexpr auto from_f16 = [](std::uint32_t half) {
  const std::uint32_t size = half & 0x7fff;
  const float value = size < kF16LeastNormal ? static_cast<int>(size) * 0x1p-24F
                                             : float_of((size << 13) + kF16Rebias);
  return float_of(bits_of(value) | (half & 0x8000) << 16);
};

}  // namespace

StoredArray::StoredArray(opt_type type, std::vector<float> values)
    : type_(type), floats_(std::move(values)) {
  if (type == OPT_F64) doubles_.resize(floats_.size());
  if (type == OPT_BF16 || type == OPT_F16) halves_.resize(floats_.size());
  store();
  load();
}

optstep::Array StoredArray::stored() {
  if (type_ == OPT_F32) return floats_;
  if (type_ == OPT_F64) return doubles_;
  return {halves_.data(), halves_.size(), type_};
}

void StoredArray::store() {
  if (type_ == OPT_F64) std::ranges::copy(floats_, doubles_.begin());
  if (type_ == OPT_BF16) std::ranges::transform(floats_, halves_.begin(), to_bf16);
  if (type_ == OPT_F16) std::ranges::transform(floats_, halves_.begin(), to_f16);
}

void StoredArray::load() {
  if (type_ == OPT_F64) std::ranges::copy(doubles_, floats_.begin());
  if (type_ == OPT_BF16) std::ranges::transform(halves_, floats_.begin(), from_bf16);
  if (type_ == OPT_F16) std::ranges::transform(halves_, floats_.begin(), from_f16);
}

}  // namespace fashion
