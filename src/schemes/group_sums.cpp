#include "schemes/group_sums.hpp"

#include <utility>

#include "schemes/cautious.hpp"
#include "schemes/elementwise.hpp"
#include "schemes/sums.hpp"

namespace optstep::schemes {

TensorPlan GroupSums::plan(const TensorSpec &tensor, const Group &group) const {
  return {.scheme = this,
          .matrices = tensor.as_rows(),
          .is_divisible = !is_cautious(group),
          .spans_group = true};
}

void GroupSums::update(const Context &context, const JobList &list) const {
  for_each_piece(list, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      sum_terms<T>(job, job.cohort->coefficients, context.kernels.in<T>().sum, begin, count,
                   kNoInput);
    });
  });
  Sums sums{};
  for (const Job &job : list.jobs) {
    for (std::size_t term = 0; term < sums.size(); ++term)
      sums[term] += total_of(*job.tensor, term);
  }
  if (context.collective != nullptr) context.collective->all_reduce(sums);

  const Cohort *latest = nullptr;
  StepFacts facts{};
  for (const Job &job : list.jobs) {
    Cohort &cohort = *job.cohort;
    if (std::exchange(latest, &cohort) == &cohort) continue;
    facts = cohort.facts();
    facts.sums = sums;
    cohort.prepare(facts, cohort.coefficients);
  }
  const Cohort &last = *list.jobs.back().cohort;
  last.advance_group(facts);
  if ((last.coefficients.features & kCautious) != 0)
    return kSharedScheme<Cautious>.update(context, list);
  kSharedScheme<Elementwise>.update(context, list);
}

}  // namespace optstep::schemes
