// One run of every rule in every format, whose bits are the same on AVX2, AVX-512 and NEON. It is
// small enough for an emulator.
#include <iomanip>

#include "rules/committed_file.hpp"
#include "rules/digest.hpp"
#include "rules/formats.hpp"
#include "rules/reference/reference.hpp"
#include "support/isa.hpp"
#include "support/listing.hpp"

namespace optstep::test {
namespace {

uint64_t digest_of(const std::string &rule, bool of_fp16) {
  // Only one format has the tensor that is longer than a chunk, which keeps the run short.
  static const DigestRun small(7 * 41 + 19);
  static const DigestRun large(3 * 1571);
  const Options options = reference_for(rule).all_moves();
  // A rule for whole matrices needs two sides of some length, and steps enough to refresh a basis.
  static const DigestRun matrix(40 * 110);
  const Format plain{OPT_F32, OPT_F32};
  uint64_t hash = has_option(rule, "stack_dims")
                      ? matrix.digest(plain.model(rule, {}, {{40, 110}}), 12)
                      : large.digest(plain.model(rule, {}, {{3, 1571}}), 2);
  for (const Format &format : all_formats(rule, options)) {
    Model model = format.model(rule, options, {{7, 41}, {19}});
    if (needs_matrices(rule)) model.groups[0].tensors[1].shape = {19, 1};
    const Tensor &tensor = model.groups.at(0).tensors.at(0);
    if (of_fp16 != (tensor.param_type == OPT_F16 || tensor.grad_type == OPT_F16)) continue;
    model.options = {{"clip_norm", 5}, {"ema_decay", 0.9}, {"seed", 7}};
    hash = 31 * hash + small.digest(model, 7);  // radam is rectified from the seventh step
  }
  return hash;
}

void expect_committed_bits(const char *path, bool of_fp16) {
  for (const std::string &isa : available_isas()) {
    SCOPED_TRACE(isa);
    const ScopedIsa cap(isa);
    ASSERT_EQ(opt_isa(Handle("sgd", 1).raw()), isa);
    std::ostringstream digests;
    digests << std::hex << std::setfill('0');
    for (const std::string &rule : stochastic_rules()) {
      digests << std::setw(16) << digest_of(rule, of_fp16) << ' ' << rule << '\n';
    }
    if (has_fma(isa)) CommittedFile(path).expect(digests.str());
  }
  if (!has_fma(available_isas().back())) {
    GTEST_SKIP() << "every rule ran, but without FMA the bits are others";
  }
}

TEST(FixedRun, UsesTheExpectedIsa) {
  const char *expected = std::getenv("OPTSTEP_EXPECT_ISA");
  if (expected == nullptr) GTEST_SKIP() << "OPTSTEP_EXPECT_ISA is not set";
  EXPECT_STREQ(opt_isa(Handle("sgd", 1).raw()), expected);
}

TEST(FixedRun, GivesTheCommittedBits) { expect_committed_bits("tests/rules/fixed_run.txt", false); }

// Apart, because qemu 7.2 flushes subnormal halves on x86, which no CPU does.
TEST(FixedRun, GivesTheCommittedBitsInFp16) {
  expect_committed_bits("tests/rules/fixed_run_fp16.txt", true);
}

}  // namespace
}  // namespace optstep::test
