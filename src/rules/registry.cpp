#include "rules/registry.hpp"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>
#include <vector>

#include "model/tensor_spec.hpp"
#include "rules/list.hpp"
#include "simd/kernels.hpp"

namespace optstep {
namespace {

template <class R>
constexpr auto kOptionsOf =
    std::apply([](const auto &...options) { return std::array{options...}; },
               std::tuple_cat(R::options, GroupOptions::options));

template <class R>
using StepOf = Step<typename R::Formula>;

template <class R>
const char *contradiction(const OptionValues &values) {
  const StepOf<R> step{{.values = &values}};
  if constexpr (has_option<R>("cautious_decay") && has_option<R>("decoupled_weight_decay")) {
    if (step["cautious_decay"] != 0 && step["decoupled_weight_decay"] == 0) {
      return "cautious_decay needs decoupled_weight_decay";
    }
  }
  return R::contradiction(step);
}

template <class R>
auto parameters(const StepFacts &facts) {
  return R::parameters(StepOf<R>{facts});
}

// Rules that hand their scheme no parameters share one instance of it, and so one pass.
template <class R>
const Scheme &scheme_of() {
  if constexpr (requires { typename R::Scheme::Parameters; }) {
    static constexpr typename R::Scheme kOwn{parameters<R>};
    return kOwn;
  } else {
    return kSharedScheme<typename R::Scheme>;
  }
}

template <class R>
TensorPlan plan(const TensorSpec &tensor, const Group &group) {
  return scheme_of<R>().plan(tensor, group);
}

// The loops over indices are unrolled, so that the numbers stay in registers.
template <std::size_t Count, class Body>
void for_each_index(const Body &body) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (body(I), ...);
  }(std::make_index_sequence<Count>{});
}

// Whether a decay by this share of p is within 128 units of a float's last place, where rounding
// to nearest could change it by a hundredth or lose all of it.
bool is_near_rounding(double decay) { return decay != 0 && decay < 0x1p-17; }

template <class R>
Decay prepare(const StepFacts &facts, NumbersAt before, NumbersAt after, Coefficients &out) {
  const auto home = [](NumbersAt numbers, std::size_t i) {
    return R::numbers[i].owner == Owner::group ? numbers.of_group : numbers.of_tensor;
  };
  StepOf<R> step{facts};
  step.decay = {.coupled = step["weight_decay"]};
  for_each_index<R::numbers.size()>([&](std::size_t i) { step.numbers[i] = home(before, i)[i]; });

  const auto prepared = R::prepare(step);
  const auto scalars =
      std::bit_cast<std::array<double, sizeof prepared / sizeof(double)>>(prepared);
  static_assert(scalars.size() <= kMaxScalars);
  for_each_index<scalars.size()>([&](std::size_t i) {
    out.f64.rule[i] = scalars[i];
    out.f32.rule[i] = narrowed(scalars[i]);
  });
  out.features =
      only_if(is_near_rounding(step.decay.shrink + step["lr"] * step.decay.coupled), kDithers);
  if constexpr (has_option<R>("cautious"))
    out.features |= only_if(step["cautious"] != 0, kCautious);
  if constexpr (has_option<R>("cautious_decay")) {
    out.features |= only_if(step["cautious_decay"] != 0, kCautiousDecay);
  }
  out.f64.common.lookback = 0;
  if constexpr (Evaluates<R>) out.f64.common.lookback = R::lookback(step.numbers.data());

  for_each_index<R::numbers.size()>([&](std::size_t i) {
    if (double *numbers = home(after, i)) numbers[i] = step.numbers[i];
  });
  return step.decay;
}

template <class R>
constexpr RuleInfo info_of(std::size_t index) {
  static_assert(kOptionsOf<R>.size() <= kMaxOptions);
  RuleInfo info{.name = R::name,
                .help = R::help,
                .index = index,
                .options = kOptionsOf<R>,
                .slots = R::slots,
                .numbers = R::numbers,
                .has_history = R::has_history,
                .needs_exact_gradients = R::needs_exact_gradients,
                .takes_bounds = R::Scheme::kTakesUpdate,  // the driver applies them
                .lookback_option = R::lookback_option,
                .needs_master_weights = R::needs_master_weights,
                .contradiction = contradiction<R>,
                .plan = plan<R>,
                .prepare = prepare<R>};
  if constexpr (Evaluates<R>) info.lookback = R::lookback;
  return info;
}

template <class... Rules>
constexpr auto infos_of(rules::List<Rules...> /*rules*/) {
  std::size_t index = 0;
  return std::array{info_of<Rules>(index++)...};
}

constexpr auto kRules = infos_of(rules::All{});

}  // namespace

std::span<const RuleInfo> all_rules() { return kRules; }

const RuleInfo &find_rule(std::string_view name) {
  const auto *found = std::ranges::find(kRules, name, &RuleInfo::name);
  if (found != kRules.end()) return *found;
  std::vector<std::string_view> known(kRules.size());
  std::ranges::transform(kRules, known.begin(), &RuleInfo::name);
  fail_unknown("rule", name, known);
}

}  // namespace optstep
