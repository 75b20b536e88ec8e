// A value that an option accepts must not give NaN, however near the end of its range.
#include <cfloat>
#include <cmath>

#include "rules/formats.hpp"
#include "rules/per_rule.hpp"
#include "rules/reference/reference.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

constexpr size_t kSwept = 21;
constexpr int kSweptSteps = 8;

// The ends of an option's range and values on the way to them, where float and double run out.
std::vector<double> extremes_of(const opt_option_info &option) {
  std::vector<double> values = {option.min, std::nextafter(option.min, option.max),
                                std::nextafter(option.max, option.min), option.max};
  for (const double size : {DBL_MIN, 1e-300, 1e-150, 1e-46, double{FLT_MIN}, 1e-30, 1e-16, 1e-12,
                            1e-3, 1 - 1e-9, 1e9}) {
    values.insert(values.end(), {size, -size});
  }
  return values;
}

// The name of what holds a NaN after a few steps, if anything does. A huge rate may well take the
// weights out of range, and nothing is asked of a run after that.
std::string find_nan(const Model &model) {
  Handle handle(model);
  const opt_type type = model.groups[0].tensors[0].param_type;
  std::vector<double> first = kept_doubles(kSwept, 1);
  first[0] = first[1] = 0;
  Array params(type, first);
  for (int step = 0; step < kSweptSteps; ++step) {
    std::vector<double> grads = kept_doubles(kSwept, 2 + step, -0.5, 1);
    grads[1] = grads[2] = grads[3 + step] = 0;
    const Outcome outcome = handle.step(params, Array(type, grads));
    if (step == 0 && testing::Value(outcome, fails(OPT_ERR_VALUE, "diverges"))) break;
    outcome.or_throw();
    State state = handle.state();
    state["the parameters"] = params.values();
    state["the evaluated weights"] = handle.eval(params).values();
    for (const auto &[name, values] : state) {
      if (std::ranges::any_of(values, [](double x) { return std::isnan(x); })) return name;
    }
    const auto is_huge = [](double x) { return std::abs(x) > 1e4; };
    if (std::ranges::any_of(params.values(), is_huge)) break;
  }
  return "";
}

class ExtremeOptions : public PerRule {};

TEST_P(ExtremeOptions, GiveNoNan) {
  int runs = 0;
  for (const Options &others : {Options{}, reference_for(rule()).all_moves()}) {
    for (const opt_option_info &option : group_options(rule())) {
      for (const double value : extremes_of(option)) {
        Options options = others;
        std::erase_if(options, [&](opt_option o) { return o.name == std::string(option.name); });
        options.push_back({option.name, value});
        for (const Format &format :
             {Format{OPT_F32, OPT_F32}, Format{OPT_F64, OPT_F64}, Format{OPT_BF16, OPT_BF16, 8}}) {
          const Model model = format.model(rule(), options, {{3, 7}});
          if (try_build(model).status != OPT_OK) continue;
          ++runs;
          on_each_isa([&] {
            EXPECT_EQ(find_nan(model), "") << option.name << " " << value << ", " << format.name()
                                           << (others.empty() ? "" : ", other options moved");
          });
        }
      }
    }
  }
  EXPECT_GT(runs, 0);
}

INSTANTIATE_PER_RULE(ExtremeOptions);

}  // namespace
}  // namespace optstep::test
