// Results have the same bits for any thread count and alignment, and on every ISA with FMA.
#include "rules/digest.hpp"
#include "rules/formats.hpp"
#include "rules/per_rule.hpp"
#include "rules/reference/reference.hpp"

namespace optstep::test {
namespace {

constexpr int kSteps = 2;
constexpr size_t kElements = 19 * 8209 + 3 * 5 + 1201 * 37;

class SameBits : public PerRule {
 protected:
  static uint64_t digest(Model model, const std::string &isa, double threads, size_t offset) {
    static const DigestRun run(kElements);
    const ScopedIsa cap(isa);
    model.options.push_back({"threads", threads});
    return run.digest(model, kSteps, offset);
  }

  static Model model(const Format &format, const Options &options) {
    return format.model(rule(), options, {{19, 8209}, {3, 5}, {1201, 37}});
  }

  // Eigenvectors of the longest side would take most of this suite's time.
  static Options cheap_defaults() {
    return rule() == "soap" ? Options{{"max_precond_dim", 99}} : Options{};
  }

  static void check(const Model &model) {
    const std::string &best = available_isas().back();
    const uint64_t expected = digest(model, best, 1, 0);
    EXPECT_EQ(digest(model, best, 2, 0), expected) << "2 threads";
    EXPECT_EQ(digest(model, best, 7, 1), expected) << "7 threads, off by one element";
    const std::string other = std::ranges::count(available_isas(), "avx2") != 0 ? "avx2" : best;
    EXPECT_EQ(digest(model, other, 3, 5), expected) << "3 threads, off by five, on " << other;
  }
};

TEST_P(SameBits, InEveryFormat) {
  const Options options = reference_for(rule()).all_moves();
  for (const Format &format : all_formats(rule(), options)) {
    SCOPED_TRACE(format.name());
    check(model(format, options));
  }
}

// The sanitizers leave out the sweep above, and see threads share blocks of codes here.
TEST_P(SameBits, WithTheNarrowestState) {
  check(model({OPT_BF16, OPT_BF16, narrows(rule(), {}) ? 8 : 32}, cheap_defaults()));
}

// Defaults and the handle's options take other paths through the kernels.
TEST_P(SameBits, AtDefaultsAndWithClippingAndAveraging) {
  for (const opt_type type : {OPT_F32, OPT_F64, OPT_BF16}) {
    SCOPED_TRACE(name_of(type));
    Model run = model({type, type}, cheap_defaults());
    check(run);
    run.options = {{"clip_norm", 100}, {"clip_value", 0.3}, {"ema_decay", 0.9}};
    check(run);
  }
}

TEST_P(SameBits, OnSse2Alone) {
  if (available_isas().front() != "sse2") GTEST_SKIP() << "there are no SSE2 kernels";
  const Options options = reference_for(rule()).all_moves();
  for (const Format &format : all_formats(rule(), options)) {
    if (format.param_type != format.grad_type || format.master_weights) continue;
    const Model run = model(format, options);
    EXPECT_EQ(digest(run, "sse2", 3, 1), digest(run, "sse2", 1, 0)) << format.name();
  }
}

INSTANTIATE_PER_RULE(SameBits);

}  // namespace
}  // namespace optstep::test
