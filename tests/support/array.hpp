// Arrays of any element type that the library takes, and comparison by bits.
#pragma once

#include <gtest/gtest.h>
#include <optstep/opt.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace optstep::test {

// Narrowing rounds to nearest, ties to even.
uint16_t to_bf16(float value);
uint16_t to_f16(float value);
float from_bf16(uint16_t bits);
float from_f16(uint16_t bits);

inline constexpr std::array<size_t, 4> kSizes = {4, 8, 2, 2};  // by opt_type
inline size_t size_of(opt_type type) { return kSizes.at(type); }
const char *name_of(opt_type type);

// Here it is optimized, as the tests that pass billions of values are not.
size_t count_zeros(std::span<const uint16_t> values);

class Array {
 public:
  Array(opt_type type, const std::vector<double> &values);
  Array(opt_type type, size_t size, double value);

  opt_type type() const { return type_; }
  size_t size() const { return bytes_.size() / size_of(type_); }
  void *data() { return bytes_.data(); }
  const void *data() const { return bytes_.data(); }
  std::span<const std::byte> bytes() const { return bytes_; }

  double operator[](size_t index) const;
  void set(size_t index, double value);
  std::vector<double> values() const;

 private:
  opt_type type_;
  std::vector<std::byte> bytes_;
};

// For EXPECT_TRUE. A failure names the first element that differs.
testing::AssertionResult same_bits(const Array &a, const Array &b);
testing::AssertionResult same_bits(const std::vector<float> &a, const std::vector<float> &b);
testing::AssertionResult same_bits(const std::vector<double> &a, const std::vector<double> &b);

// Whether |actual - expected| <= absolute + relative |expected| in every element. NaN fails.
testing::AssertionResult all_near(const std::vector<double> &actual,
                                  const std::vector<double> &expected, double absolute,
                                  double relative = 0);

}  // namespace optstep::test
