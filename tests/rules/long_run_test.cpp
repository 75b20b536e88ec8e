// Faults of rounding show only after thousands of steps. Here every rule runs that long in every
// format, beside its own float64 run. With OPTSTEP_LONG_RUN=slow there are more steps, and the
// baseline ISA runs too.
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "rules/formats.hpp"
#include "rules/per_rule.hpp"
#include "rules/reference/reference.hpp"
#include "rules/scenario.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

const char *const kLength = std::getenv("OPTSTEP_LONG_RUN");
const bool kIsSlow = kLength != nullptr && kLength == std::string_view("slow");
constexpr size_t kStretches = 9;
const size_t kStretch = kIsSlow ? 1500 : 500;  // steps
const size_t kSteps = kStretches * kStretch;
constexpr size_t kRows = 5;
constexpr size_t kSize = kRows * 63;  // more than a block of 8-bit state, and a tail

enum class Gradient { steady, calm, noisy, falling, rare };
constexpr std::array kGradients = {Gradient::steady, Gradient::calm, Gradient::noisy,
                                   Gradient::falling, Gradient::rare};
constexpr std::array kGradientNames = {"steady", "calm", "noisy", "falling", "rare"};

// Each step's gradient is a window on a pool, so that the steps and not their inputs take the time.
// All push the weights upwards on average, and are exact in every type.
class Gradients {
 public:
  Gradients(Gradient kind, opt_type type)
      : kind_(kind), first_(type, pool(kind, 1)), later_(type, pool(kind, 0.05)) {}

  const void *at(size_t step) const {
    const Array &pool = kind_ == Gradient::falling && step >= kStretch ? later_ : first_;
    const size_t start = kind_ == Gradient::steady ? 0 : step * 1031 % (kPool - kSize);
    return pool.bytes().subspan(start * size_of(pool.type())).data();
  }

 private:
  static constexpr size_t kPool = 1 << 16;

  static std::vector<double> pool(Gradient kind, double scale) {
    std::vector<double> values = random_doubles(kPool, 1);
    for (double &value : values) {
      const double noise = value;
      if (kind == Gradient::steady) value = 1 + 0.5 * noise;
      if (kind == Gradient::calm) value = 1 + 0.03 * noise;
      if (kind == Gradient::noisy) value = 1 + 3 * noise;
      if (kind == Gradient::falling) value = 1 + noise;
      if (kind == Gradient::rare) value = std::abs(noise) < 0.01 ? 1 + 50 * noise : 0;
      value = from_f16(to_f16(from_bf16(to_bf16(static_cast<float>(-scale * value)))));
    }
    return values;
  }

  Gradient kind_;
  Array first_;
  Array later_;
};

const Gradients &gradients(Gradient kind, opt_type type) {
  static std::map<std::pair<Gradient, opt_type>, Gradients> made;
  return made.try_emplace({kind, type}, kind, type).first->second;
}

// With the digits that a master copy adds.
std::vector<double> weights_of(const Handle &handle, const Array &params) {
  const State state = handle.state();
  return state.contains("master") ? state.at("master") : params.values();
}

double mean(const std::vector<double> &values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

// The defaults, and the options that bring other state.
std::vector<Options> variants_of(const std::string &rule) {
  std::vector<Options> variants = {continuous_options(rule)};
  for (const char *name : {"amsgrad", "centered", "cautious"}) {
    // It has no state of its own that could drift, and it doubles the time.
    if (kIsSlow && name == std::string_view("cautious")) continue;
    if (has_option(rule, name) && try_create(rule, 1, {{name, 1}}).status == OPT_OK) {
      variants.push_back({{name, 1}});
    }
  }
  if (rule == "sgd" || rule == "rmsprop") variants.push_back({{"momentum", 0.9}});
  return variants;
}

// Types of gradient differ only in how they are read, which shorter tests cover.
std::vector<Format> formats_of(const std::string &rule, const Options &options) {
  std::vector<Format> formats = all_formats(rule, options);
  std::erase_if(formats, [](const Format &format) {
    return format.param_type == OPT_F64 || format.param_type != format.grad_type ||
           (format.master_weights && format.state_bits != 32);
  });
  return formats;
}

bool rounds_weights(const Format &format) {
  return size_of(format.param_type) == 2 && !format.master_weights;
}

class LongRun : public PerRule {
 protected:
  // ISAs with FMA have the same bits, so the best stands for them all.
  template <class Body>
  static void for_each_format(const Options &options, const Body &body) {
    for (const std::string &isa : available_isas()) {
      if (isa != available_isas().back() && !(kIsSlow && isa == available_isas().front())) continue;
      const ScopedIsa cap(isa);
      for (const Format &format : formats_of(rule(), options)) {
        // SSE2's fp16 is in software, and slow, so one rule stands for all.
        if (isa != available_isas().back() && format.param_type == OPT_F16 && rule() != "adam")
          continue;
        SCOPED_TRACE(isa + ", " + format.name() + (options.empty() ? "" : ", ") +
                     (options.empty() ? "" : options.front().name));
        body(format);
      }
    }
  }

  // How far the mean weight moves in each stretch, from 2^-4.
  static std::array<double, kStretches> travel(const Options &options, const Format &format,
                                               Gradient kind) {
    Handle handle(format.model(rule(), options, {{kRows, kSize / kRows}}));
    Array params(format.param_type, kSize, 0x1p-4);
    const Gradients &grads = gradients(kind, format.grad_type);
    std::array<double, kStretches> distances{};
    double from = params[0];
    for (size_t stretch = 0; stretch < kStretches; ++stretch) {
      for (size_t step = stretch * kStretch; step < (stretch + 1) * kStretch; ++step) {
        const opt_buffers list{params.data(), kSize,         grads.at(step),
                               kSize,         params.type(), format.grad_type};
        if (opt_step_tensors(handle.raw(), &list, 1, sizeof list, nullptr) != OPT_OK) return {};
      }
      const double to = mean(weights_of(handle, params));
      distances.at(stretch) = to - std::exchange(from, to);
    }
    return distances;
  }

  // Under a gradient that never turns, these would otherwise grow exponentially, or leave fp16.
  static Options restrained(Options options) {
    if (rule() == "lamb" || rule() == "adafactor") options.push_back({"lr", 0.3 / kSteps});
    if (rule() == "prodigy") options.insert(options.end(), {{"d0", 1e-3}, {"d_coef", 1e-9}});
    if (rule() == "rprop") options.push_back({"step_size_max", 0.01});
    if (rule() == "rmsprop" || rule() == "adabelief") options.push_back({"lr", 1e-3});
    return options;
  }

  // The mean squared distance from the bottom of a bowl, over the second half of a noisy descent.
  static double distance_from_bottom(const Options &options, const Format &format) {
    static const std::vector<double> bottom = random_doubles(kSize, 2, 0.5, 1);
    static const std::vector<double> noise = random_doubles(1 << 16, 3, -0.2, 0.2);
    Handle handle(format.model(rule(), options, {{kRows, kSize / kRows}}));
    Array params(format.param_type, kSize, 0.75);
    Array grads(format.grad_type, kSize, 0);
    double sum = 0;
    for (size_t step = 1; step <= kSteps; ++step) {
      const size_t start = step * 1031 % (noise.size() - kSize);
      const auto fill = [&]<class T>(T *g) {
        const T *p = static_cast<const T *>(params.data());
        for (size_t i = 0; i < kSize; ++i) g[i] = T(p[i] - bottom[i] + noise[start + i]);
      };
      if (format.grad_type == OPT_F64) {
        fill(static_cast<double *>(grads.data()));
      } else {
        fill(static_cast<float *>(grads.data()));
      }
      handle.step(params, grads).or_throw();
      if (2 * step <= kSteps || step % 50 != 0) continue;
      const std::vector<double> weights = handle.eval(params).values();
      for (size_t i = 0; i < kSize; ++i) sum += std::pow(weights[i] - bottom[i], 2);
    }
    return sum / (kSize * (kSteps / 100.0));
  }
};

// The share by which a mean step may be off.
double tolerance_of(const Format &format) {
  if (format.state_bits == 8) return 0.07;
  return format.state_bits == 16 ? 0.03 : 0.001;
}

// With no variance to divide by, the step is set by eps and by rounding, in float64 too.
bool divides_by_variance(const std::string &rule, const Options &options) {
  return rule == "adabelief" ||
         (!options.empty() && options.front().name == std::string_view("centered"));
}

TEST_P(LongRun, TravelsAsFarAsInFloat64InEveryStretch) {
  for (const Options &variant : variants_of(rule())) {
    const Options options = restrained(variant);
    for (const Gradient kind : kGradients) {
      if (kind == Gradient::steady && divides_by_variance(rule(), variant)) continue;
      SCOPED_TRACE(kGradientNames.at(static_cast<size_t>(kind)));
      const auto expected = travel(options, {OPT_F64, OPT_F64}, kind);
      ASSERT_GT(expected[1], 0);
      for_each_format(options, [&](const Format &format) {
        const auto actual = travel(options, format, kind);
        const double unit = format.param_type == OPT_BF16 ? 0x1p-7 : 0x1p-10;
        double weight = 0x1p-4;
        for (size_t stretch = 0; stretch < kStretches; ++stretch) {
          const double distance = std::abs(expected.at(stretch));
          weight += distance;
          // Each stochastic rounding adds a variance of at most the step times the spacing. Steps
          // against the trend count too, for which the factor of 2 allows.
          const double luck =
              rounds_weights(format) ? 4 * std::sqrt(2 * distance * unit * weight / kSize) : 0;
          const double float_rounding = kStretch * 0x1p-24 * weight;
          ASSERT_NEAR(actual.at(stretch), expected.at(stretch),
                      tolerance_of(format) * distance + luck + float_rounding)
              << "stretch " << stretch;
        }
      });
    }
  }
}

// Here the weights feed back into the gradient, so noise that piles up in the state would show.
TEST_P(LongRun, SettlesAsCloseAsInFloat64) {
  for (const Options &options : variants_of(rule())) {
    const double expected = distance_from_bottom(options, {OPT_F64, OPT_F64});
    for_each_format(options, [&](const Format &format) {
      if (format.param_type != OPT_F32) return;
      EXPECT_LT(distance_from_bottom(options, format), 1.25 * expected);
    });
  }
}

TEST_P(LongRun, FollowsItsRecurrenceWhenAScheduledOptionJumps) {
  const Options options = reference_for(rule()).all_moves();
  const Settings first(options);
  for (const opt_option_info &option : group_options(rule())) {
    if ((option.flags & OPT_OPTION_SCHEDULABLE) == 0) continue;
    for (const double factor : {0.125, 1.25}) {
      SCOPED_TRACE(testing::Message() << option.name << " times " << factor);
      expect_matches_reference(
          {.rule = rule(),
           .options = options,
           .tensors = {{"w", {3, rule() == "soap" ? 4U : 7U}, OPT_F64, OPT_F64}},
           .steps = kIsSlow ? 1000 : 200,
           .halfway = {{option.name, first[option.name] * factor}}});
    }
  }
}

INSTANTIATE_PER_RULE(LongRun);

}  // namespace
}  // namespace optstep::test
