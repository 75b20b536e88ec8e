// A multiplier that depends on the step count: segments of curves, joined end to end.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

namespace optstep {

inline constexpr std::uint64_t kForever = std::numeric_limits<std::uint64_t>::max();

enum class Curve { constant, warmup, linear, cosine, polynomial, exponential, step, inverse_sqrt };

// Fails for an unknown name.
Curve find_curve(std::string_view name);
std::string_view name_of(Curve curve);

// opt.h gives each curve's formula.
struct Segment {
  Curve curve;
  std::uint64_t steps;
  double from;
  double to;
  double power;
  double factor;
  std::uint64_t period;
  std::uint64_t restarts;
  std::uint64_t growth;
};

// Calls visit(name, field) for each of a segment's fields but the curve. `S` is Segment, const or
// not.
template <class S, class Visit>
void for_each_field(S &segment, const Visit &visit) {
  visit("steps", segment.steps);
  visit("from", segment.from);
  visit("to", segment.to);
  visit("power", segment.power);
  visit("factor", segment.factor);
  visit("period", segment.period);
  visit("restarts", segment.restarts);
  visit("growth", segment.growth);
}

class Schedule {
 public:
  static constexpr std::size_t kMaxSegments = 1024;
  static void check_count(std::size_t segments);

  // Fails unless the segments make sense and at least one has steps.
  Schedule(std::span<const Segment> segments, std::int64_t start);

  // For the step that follows `steps_taken` others.
  [[nodiscard]] double multiplier(std::uint64_t steps_taken) const;

  [[nodiscard]] double least() const { return least_; }
  [[nodiscard]] double greatest() const { return greatest_; }
  [[nodiscard]] std::span<const Segment> segments() const { return segments_; }
  [[nodiscard]] std::int64_t start() const { return start_; }

 private:
  std::vector<Segment> segments_;    // those that have steps
  std::vector<std::uint64_t> ends_;  // counted from the start, and saturating at kForever
  std::int64_t start_;
  double least_ = std::numeric_limits<double>::infinity();
  double greatest_ = 0;
};

}  // namespace optstep
