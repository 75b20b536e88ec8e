// Fixtures whose tests run once for each instruction set, or for each rule on each of them.
#pragma once

#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <tuple>

#include "api/training.hpp"
#include "support/isa.hpp"
#include "support/listing.hpp"

namespace optstep::test {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

class EachIsa : public testing::TestWithParam<std::string> {
  ScopedIsa isa_{GetParam()};
};

class EachRule : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  static const std::string &rule() { return std::get<0>(GetParam()); }

 private:
  ScopedIsa isa_{std::get<1>(GetParam())};
};

}  // namespace optstep::test

// Each declares a suite for TEST_P.
// NOLINTBEGIN(bugprone-macro-parentheses): Suite names a type
#define EACH_ISA_SUITE(Suite)                                            \
  using Suite = EachIsa;                                                 \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(available_isas()), \
                           [](const auto &test) { return test.param; })

#define EACH_RULE_SUITE(Suite)                                \
  using Suite = EachRule;                                     \
  INSTANTIATE_TEST_SUITE_P(                                   \
      , Suite,                                                \
      testing::Combine(testing::ValuesIn(stochastic_rules()), \
                       testing::ValuesIn(available_isas())),  \
      [](const auto &test) { return std::get<0>(test.param) + "_" + std::get<1>(test.param); })
// NOLINTEND(bugprone-macro-parentheses)
