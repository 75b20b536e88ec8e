// The host's floating-point mode is neither changed nor felt.
#include <cfenv>
#include <thread>

#include "api/suites.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace optstep::test {
namespace {

EACH_RULE_SUITE(FloatModeByRule);

#ifdef __x86_64__
constexpr uint64_t kFlushBits = 0x8040;
uint64_t control_word() { return _mm_getcsr() & ~0x3fU; }
void set_control_word(uint64_t word) { _mm_setcsr(static_cast<unsigned>(word)); }
#else
constexpr uint64_t kFlushBits = 1 << 24;
uint64_t control_word() {
  uint64_t word = 0;
  asm volatile("mrs %0, fpcr" : "=r"(word));
  return word;
}
void set_control_word(uint64_t word) { asm volatile("msr fpcr, %0" : : "r"(word)); }
#endif

struct Mode {
  int rounding = FE_TONEAREST;
  bool flushes = false;
  int traps = 0;
};

// Makes one call in the host's mode, and leaves the test's own arithmetic in the default one.
Outcome in_mode(const Mode &mode, const std::function<Outcome()> &function) {
  std::feclearexcept(FE_ALL_EXCEPT);
  std::fesetround(mode.rounding);
  feenableexcept(mode.traps);
  if (mode.flushes) set_control_word(control_word() | kFlushBits);
  const uint64_t before = control_word();
  Outcome outcome = function();
  const uint64_t after = control_word();
  std::fesetenv(FE_DFL_ENV);
  EXPECT_EQ(after, before);
  return outcome;
}

State train_in(const Mode &mode, const Model &model) {
  Training run(model);
  EXPECT_OK(in_mode(mode, [&] {
    run.handle = Handle(model);
    return set_schedule(run.handle, "weight_decay", {{"cosine", 7, 1, 0.1}});
  }));
  for (int step = 0; step < 3; ++step) {
    run.draw(step);
    run.grads[0].set(0, 1e-39);
    EXPECT_OK(in_mode(mode, [&] { return run.step(); }));
    EXPECT_OK(in_mode(mode, [&] { return run.accumulate(0.1); }));
    EXPECT_OK(in_mode(mode, [&] { return run.accumulate(0.7); }));
    EXPECT_OK(in_mode(mode, [&] { return run.step_in_parts(run.buffers_without_grads()); }));
  }
  run.grads[0].set(0, kInf);
  EXPECT_THAT(in_mode(mode, [&] { return run.step(); }), fails(OPT_ERR_NONFINITE));

  const std::vector<double> written(run.params[0].size(), 0.1);
  EXPECT_OK(in_mode(mode, [&] { return write_state(run.handle, 0, "average", written); }));
  EXPECT_OK(in_mode(mode, [&] {
    Array &params = run.params[1];
    return call(opt_eval_tensor, run.raw(), 1, params.data(), params.data(), params.type(),
                params.size());
  }));
  return run.snapshot();
}

TEST_P(FloatModeByRule, ChangesNoBitAndIsLeftAsItWas) {
  const Options decay = {{"weight_decay", 0.1}};
  const Model model{{{"float", rule(), decay, {{"float", {5, 7}}}},
                     {"half", rule(), decay, {{"half", {5, 7}, OPT_F16, OPT_F16}}},
                     {"double", rule(), decay, {{"double", {5, 7}, OPT_F64, OPT_F64}}}},
                    {{"clip_norm", 0.3}, {"loss_scale", 3}, {"ema_decay", 0.9}, {"accumulate", 1}}};
  const State usual = train_in({}, model);
  for (const Mode &mode : {Mode{FE_UPWARD}, Mode{FE_DOWNWARD}, Mode{FE_TOWARDZERO, true},
                           Mode{.traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW}}) {
    EXPECT_TRUE(same_bits(train_in(mode, model), usual)) << mode.rounding;
  }
}

TEST(FloatMode, OfTheHostsWorkersChangesNoBit) {
  const auto train = [](const Mode &mode) {
    Training run(one_vector("adam", 1 << 19, {{"threads", 2}, {"clip_norm", 1}}));
    // A new thread gets new workers, which inherit its mode.
    std::thread([&] { EXPECT_OK(in_mode(mode, [&] { return run.step(); })); }).join();
    return run.params[0];
  };
  EXPECT_TRUE(same_bits(train({FE_UPWARD}), train({})));
}

}  // namespace
}  // namespace optstep::test
