#include "stored_array.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "support/array.hpp"

namespace fashion {
namespace {

// Every sign and exponent, with mantissas at and beside each tie.
TEST(StoredArray, RoundsAsTheReferenceDoes) {
  std::vector<float> values;
  for (std::uint32_t high = 0; high < 1 << 20; ++high) {
    for (const std::uint32_t low : {0, 1, 0xfff}) {
      const auto value = std::bit_cast<float>(high << 12 | low);
      if (!std::isnan(value)) values.push_back(value);
    }
  }
  namespace reference = optstep::test;
  for (const opt_type type : {OPT_BF16, OPT_F16}) {
    StoredArray array(type, values);
    const auto *halves = static_cast<const std::uint16_t *>(array.stored().data());
    const auto narrow = type == OPT_BF16 ? reference::to_bf16 : reference::to_f16;
    const auto widen = type == OPT_BF16 ? reference::from_bf16 : reference::from_f16;
    for (std::size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(halves[i], narrow(values[i])) << values[i];
      if (std::isinf(widen(halves[i]))) continue;
      ASSERT_EQ(array.floats()[i], widen(halves[i])) << values[i];
    }
  }
}

}  // namespace
}  // namespace fashion
