// Calling the C API and matching what it returns.
#pragma once

#include <gmock/gmock.h>
#include <optstep/opt.h>

#include <ostream>
#include <stdexcept>
#include <string>

namespace optstep::test {

struct [[nodiscard]] Outcome {
  opt_status status;
  std::string message;

  // For set-up that is not what the test is about.
  void or_throw() const {
    if (status != OPT_OK) throw std::runtime_error(message);
  }

  friend std::ostream &operator<<(std::ostream &out, const Outcome &outcome) {
    return out << opt_status_string(outcome.status) << ": " << outcome.message;
  }
};

// Supplies the trailing `opt_error *`: call(opt_reset, handle.raw()).
template <class Function, class... Args>
Outcome call(Function function, Args... args) {
  opt_error error{};
  const opt_status status = function(args..., &error);
  return {status, error.message};
}

inline testing::Matcher<const Outcome &> succeeds() {
  return testing::Field("status", &Outcome::status, OPT_OK);
}

// Matches a failure with this status whose message contains `text`.
inline testing::Matcher<const Outcome &> fails(opt_status status, const std::string &text = "") {
  return testing::AllOf(testing::Field("status", &Outcome::status, status),
                        testing::Field("message", &Outcome::message, testing::HasSubstr(text)));
}

}  // namespace optstep::test

#define EXPECT_OK(outcome) EXPECT_THAT(outcome, ::optstep::test::succeeds())
#define ASSERT_OK(outcome) ASSERT_THAT(outcome, ::optstep::test::succeeds())
