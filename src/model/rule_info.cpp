#include "model/rule_info.hpp"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "rules/list.hpp"

namespace optstep {
namespace {

template <class R>
constexpr auto kOptionsOf =
    std::apply([](const auto &...options) { return std::array{options...}; },
               std::tuple_cat(R::options, GroupOptions::options));

template <class R>
const char *contradiction(const OptionValues &values) {
  return R::contradiction({{.values = &values}});
}

template <class R>
void prepare(StepFacts &facts, Launch &launch) {
  Step<typename R::Formula> step{facts};
  step.decay = {.coupled = step["weight_decay"]};
  const auto prepared = R::prepare(step);
  const auto scalars =
      std::bit_cast<std::array<double, sizeof prepared / sizeof(double)>>(prepared);
  static_assert(scalars.size() <= kMaxScalars);
  // Unrolled, so that the numbers stay in registers.
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    ((launch.f64.rule[I] = scalars[I], launch.f32.rule[I] = narrowed(scalars[I])), ...);
  }
  (std::make_index_sequence<scalars.size()>{});
  facts.memory = step.memory;
  facts.decay = step.decay;
}

template <class R>
constexpr RuleInfo info_of() {
  static_assert(kOptionsOf<R>.size() <= kMaxOptions && R::slots.size() <= kMaxSlots);
  static_assert(R::memory.size() <= Memory().size());
  RuleInfo info{R::name,    R::help,  kOptionsOf<R>,        R::slots,
                R::memory,  R::scope, R::takes_sparse_rows, contradiction<R>,
                prepare<R>, nullptr};
  if constexpr (Evaluates<R>) info.lookback = R::lookback;
  return info;
}

template <class... Rules>
constexpr auto infos_of(rules::List<Rules...> /*rules*/) {
  return std::array{info_of<Rules>()...};
}

constexpr auto kRules = infos_of(rules::All{});

}  // namespace

std::size_t RuleInfo::index() const { return this - kRules.data(); }

std::span<const RuleInfo> all_rules() { return kRules; }

const RuleInfo &find_rule(std::string_view name) {
  const auto *found = std::ranges::find(kRules, name, &RuleInfo::name);
  if (found != kRules.end()) return *found;
  std::vector<std::string_view> known(kRules.size());
  std::ranges::transform(kRules, known.begin(), &RuleInfo::name);
  fail_unknown("rule", name, known);
}

}  // namespace optstep
