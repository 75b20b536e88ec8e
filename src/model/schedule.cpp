#include "model/schedule.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.hpp"
#include "base/power.hpp"
#include "model/options.hpp"
#include "platform/real_power.hpp"

namespace optstep {
namespace {

constexpr std::array<std::string_view, 8> kCurveNames{
    "constant", "warmup", "linear", "cosine", "polynomial", "exponential", "step", "inverse_sqrt"};

std::uint64_t saturating_add(std::uint64_t a, std::uint64_t b) {
  return a > kForever - b ? kForever : a + b;
}

std::uint64_t saturating_multiply(std::uint64_t a, std::uint64_t b) {
  return b != 0 && a > kForever / b ? kForever : a * b;
}

// Curves that fall towards `to` at a pace of their own, whatever the segment's length.
bool is_decay(Curve curve) { return curve >= Curve::exponential; }

void check(const Segment &segment, std::size_t index) {
  const Curve curve = segment.curve;
  const auto require = [&](bool holds, const auto &...rule) {
    if (!holds) fail(Status::value, "segment ", index, " (", name_of(curve), "): ", rule...);
  };
  const auto field = [&](const char *name, double value, bool is_used, const Range &range) {
    require(is_used || value == 0, name, " is not used by this curve and must be 0");
    require(!is_used || accepts(range, value, Precision::f64), name, " must be ", describe(range),
            ", not ", value);
  };
  field("from", segment.from, true, kNonNegative);
  field("to", segment.to, curve != Curve::constant, kNonNegative);
  field("power", segment.power, curve == Curve::polynomial,
        {.min = 0, .max = kLarge, .above_min = true});
  field("factor", segment.factor, curve == Curve::exponential || curve == Curve::step,
        {.min = 0, .max = 1, .above_min = true});
  field("period", static_cast<double>(segment.period),
        curve == Curve::step || curve == Curve::inverse_sqrt,
        {.min = 1, .max = kMaxCount, .integer = true});
  require(!is_decay(curve) || segment.to <= segment.from, "to is a floor and must not exceed from");
  require(segment.steps != kForever || is_decay(curve) || curve == Curve::constant,
          "this curve needs a finite number of steps");
  require(segment.steps != kForever || segment.restarts == 0, "an endless segment cannot restart");
  require(segment.growth <= 1 || segment.restarts != 0, "growth needs restarts");
  require(segment.steps == kForever || segment.steps <= static_cast<std::uint64_t>(kMaxCount),
          "steps must be at most 2^53, not ", segment.steps, "; did a subtraction go below 0?");
  require(curve == Curve::constant || segment.from != 0 || segment.to != 0,
          "from and to are both 0; they multiply the option, so 1 is its full value, and the curve "
          "'constant' holds it at 0");
}

// With all its restarts.
std::uint64_t length_of(const Segment &segment) {
  if (segment.growth <= 1) {
    return saturating_multiply(segment.steps, saturating_add(segment.restarts, 1));
  }
  std::uint64_t total = segment.steps;
  std::uint64_t steps = segment.steps;
  for (std::uint64_t i = 0; i < segment.restarts && total != kForever; ++i) {
    steps = saturating_multiply(steps, segment.growth);
    total = saturating_add(total, steps);
  }
  return total;
}

double curve_at(const Segment &s, std::uint64_t taken, std::uint64_t steps) {
  const auto k = static_cast<double>(taken);
  const double x = k / static_cast<double>(steps);
  switch (s.curve) {
    case Curve::constant:
      return s.from;
    case Curve::warmup:
      return std::lerp(s.from, s.to, std::min(1.0, (k + 1) / static_cast<double>(steps)));
    case Curve::linear:
      return std::lerp(s.from, s.to, x);
    case Curve::cosine:
      return std::lerp(s.to, s.from, (1 + std::cos(std::numbers::pi * x)) / 2);
    case Curve::polynomial:
      return std::lerp(s.to, s.from, real_power(1 - x, s.power));
    case Curve::exponential:
      return std::max(s.to, s.from * real_power(s.factor, k));
    case Curve::step:
      return std::max(s.to, s.from * power(s.factor, taken / s.period));
    case Curve::inverse_sqrt:
      break;
  }
  return std::max(s.to, s.from / std::sqrt(1 + k / static_cast<double>(s.period)));
}

// Past the last restart, the value at its end.
double segment_at(const Segment &segment, std::uint64_t taken) {
  std::uint64_t steps = segment.steps;
  if (segment.growth <= 1) {
    return curve_at(segment, taken / steps > segment.restarts ? steps : taken % steps, steps);
  }
  for (std::uint64_t i = 0; i < segment.restarts && taken >= steps; ++i) {
    taken -= steps;
    steps = saturating_multiply(steps, segment.growth);
  }
  return curve_at(segment, std::min(taken, steps), steps);
}

}  // namespace

Curve find_curve(std::string_view name) {
  const auto *found = std::ranges::find(kCurveNames, name);
  if (found == kCurveNames.end()) fail_unknown("curve", name, kCurveNames);
  return static_cast<Curve>(found - kCurveNames.begin());
}

std::string_view name_of(Curve curve) { return kCurveNames.at(std::to_underlying(curve)); }

void Schedule::check_count(std::size_t segments) {
  if (segments > kMaxSegments) {
    fail(Status::value, "a schedule has at most ", kMaxSegments, " segments, not ", segments);
  }
}

Schedule::Schedule(std::span<const Segment> segments, std::int64_t start) : start_(start) {
  constexpr auto kMaxStart = static_cast<std::int64_t>(kMaxCount);
  check_count(segments.size());
  if (start < -kMaxStart || start > kMaxStart) {
    fail(Status::value, "a schedule's start must be within 2^53 of 0, not ", start);
  }
  std::uint64_t end = 0;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    const Segment &segment = segments[i];
    check(segment, i);
    if (segment.steps == 0) continue;
    if (end == kForever) fail(Status::value, "segment ", i, " follows one that never ends");
    end = saturating_add(end, length_of(segment));
    segments_.push_back(segment);
    ends_.push_back(end);
    // Every curve is monotonic. Ever longer warm-ups begin ever nearer to `from`.
    const double first = segment.growth > 1 ? segment.from : segment_at(segment, 0);
    // One that restarts for ever never reaches its end.
    const std::uint64_t longest = segment.growth > 1 ? kForever : segment.steps;
    const double last = length_of(segment) == kForever ? curve_at(segment, longest - 1, longest)
                                                       : segment_at(segment, kForever);
    for (const double value : {first, last}) {
      least_ = std::min(least_, value);
      greatest_ = std::max(greatest_, value);
    }
  }
  if (segments_.empty()) fail(Status::value, "a schedule needs a segment with steps above 0");
}

double Schedule::multiplier(std::uint64_t steps_taken) const {
  const std::uint64_t taken =
      std::max<std::int64_t>(0, static_cast<std::int64_t>(steps_taken) - start_);
  const std::size_t index = std::upper_bound(ends_.begin(), ends_.end() - 1, taken) - ends_.begin();
  return segment_at(segments_[index], index == 0 ? taken : taken - ends_[index - 1]);
}

}  // namespace optstep
