#include "support/array.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace optstep::test {
namespace {

template <class T>
T load(const std::byte *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(std::byte *to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <class Left, class Right, class Agree>
testing::AssertionResult compare(const Left &a, const Right &b, Agree agree) {
  if (a.size() != b.size()) {
    return testing::AssertionFailure() << "sizes differ: " << a.size() << " and " << b.size();
  }
  for (size_t i = 0; i < a.size(); ++i) {
    if (!agree(a[i], b[i])) {
      return testing::AssertionFailure()
             << "element " << i << " of " << a.size() << " differs: " << a[i] << " and " << b[i];
    }
  }
  return testing::AssertionSuccess();
}

// Widening to double loses nothing, so this serves every type.
bool identical(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

}  // namespace

uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7e00;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::min(std::abs(value), 65536.0F);  // which encodes as Inf
  const int exponent = std::max(std::ilogb(magnitude), -14);
  const auto units = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return static_cast<uint16_t>(sign | (((exponent + 14) << 10) + units));
}

float from_f16(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  float magnitude = std::ldexp(static_cast<float>(fraction + (exponent > 0 ? 1024 : 0)),
                               std::max(exponent, 1) - 25);
  if (exponent == 31) {
    magnitude = fraction == 0 ? std::numeric_limits<float>::infinity()
                              : std::numeric_limits<float>::quiet_NaN();
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

const char *name_of(opt_type type) { return std::array{"f32", "f64", "bf16", "f16"}.at(type); }

size_t count_zeros(std::span<const uint16_t> values) { return std::ranges::count(values, 0); }

Array::Array(opt_type type, const std::vector<double> &values)
    : type_(type), bytes_(values.size() * size_of(type)) {
  for (size_t i = 0; i < values.size(); ++i) set(i, values[i]);
}

Array::Array(opt_type type, size_t size, double value) : Array(type, std::vector(size, value)) {}

double Array::operator[](size_t index) const {
  const std::byte *element = &bytes_.at(index * size_of(type_));
  if (type_ == OPT_F32) return load<float>(element);
  if (type_ == OPT_F64) return load<double>(element);
  return (type_ == OPT_BF16 ? from_bf16 : from_f16)(load<uint16_t>(element));
}

void Array::set(size_t index, double value) {
  std::byte *element = &bytes_.at(index * size_of(type_));
  if (type_ == OPT_F32) {
    store(element, static_cast<float>(value));
  } else if (type_ == OPT_F64) {
    store(element, value);
  } else {
    store(element, (type_ == OPT_BF16 ? to_bf16 : to_f16)(static_cast<float>(value)));
  }
}

std::vector<double> Array::values() const {
  std::vector<double> result(size());
  for (size_t i = 0; i < result.size(); ++i) result[i] = (*this)[i];
  return result;
}

testing::AssertionResult same_bits(const Array &a, const Array &b) {
  if (a.type() != b.type()) return testing::AssertionFailure() << "types differ";
  if (a.size() > 0 && a.size() == b.size() &&
      std::memcmp(a.data(), b.data(), a.bytes().size()) == 0) {
    return testing::AssertionSuccess();
  }
  return compare(a, b, identical);
}

testing::AssertionResult same_bits(const std::vector<float> &a, const std::vector<float> &b) {
  return compare(a, b, identical);
}

testing::AssertionResult same_bits(const std::vector<double> &a, const std::vector<double> &b) {
  return compare(a, b, identical);
}

testing::AssertionResult all_near(const std::vector<double> &actual,
                                  const std::vector<double> &expected, double absolute,
                                  double relative) {
  return compare(actual, expected, [=](double a, double b) {
    return std::abs(a - b) <= absolute + relative * std::abs(b);
  });
}

}  // namespace optstep::test
