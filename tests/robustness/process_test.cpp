// Living in someone else's process: its forks and its standard streams.
#include <sys/wait.h>
#include <unistd.h>

#include "api/suites.hpp"

namespace optstep::test {
namespace {

// Whether `check` returns true in a child. A child that hangs is killed, and so fails.
bool holds_in_a_child(const std::function<bool()> &check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit([&]() noexcept { return check(); }() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

TEST(Fork, AChildStepsToTheSameBitsAfterAThreadedStep) {
  for (const std::string &rule : stochastic_rules()) {
    const Model model{{{"all", rule, {}, {{"matrix", {512, 512}}}}}, {{"threads", 2}}};
    Training run(model);
    Training parent(model);
    ASSERT_OK(run.step());
    for (int step = 0; step < 2; ++step) ASSERT_OK(parent.step());
    EXPECT_TRUE(holds_in_a_child([&] {
      run.step().or_throw();
      run.handle = Handle(model);
      const bool same = same_bits(run.params[0], parent.params[0]);
      return same && run.step().status == OPT_OK;
    })) << rule;
  }
}

TEST(Streams, NothingIsPrinted) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  size_t refused = 0;
  for (const std::string &rule : stochastic_rules()) {
    Training run(matrices(rule));
    run.train(1);
    run.grads[0].set(0, kNan);
    refused += run.step().status == OPT_ERR_NONFINITE;
    refused += opt_set(run.raw(), "mistyped", 1, nullptr) == OPT_ERR_NAME;
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr() + testing::internal::GetCapturedStdout(), "");
  EXPECT_EQ(refused, 2 * stochastic_rules().size());
}

}  // namespace
}  // namespace optstep::test
