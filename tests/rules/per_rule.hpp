// Running a test once for each rule that the library lists.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "support/isa.hpp"
#include "support/listing.hpp"

namespace optstep::test {

class PerRule : public testing::TestWithParam<std::string> {
 protected:
  static const std::string &rule() { return GetParam(); }
};

template <class Body>
void on_each_isa(const Body &body) {
  for (const std::string &isa : available_isas()) {
    SCOPED_TRACE(isa);
    const ScopedIsa cap(isa);
    body();
  }
}

}  // namespace optstep::test

#define INSTANTIATE_PER_RULE(suite)                                        \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(stochastic_rules()), \
                           [](const auto &test) { return test.param; })
