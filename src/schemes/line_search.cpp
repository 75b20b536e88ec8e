#include "schemes/line_search.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace optstep::schemes {
namespace {

constexpr double kDecrease = 1e-4;  // the two constants of the Wolfe conditions
constexpr double kCurvature = 0.9;
constexpr double kGrowth = 4;     // of the last advance, until there is a bracket
constexpr double kBackOff = 0.1;  // of the way to a bound that has no usable values
// A search that has found some decrease settles for it after this many trials, or in a bracket
// this narrow for its distance. One that has found none goes on for longer.
constexpr double kEnoughTrials = 20;
constexpr double kNarrow = 0.1;
constexpr double kMostTrials = 100;

constexpr double kTooFar = DBL_MAX;  // stands for a loss that is not finite

// How far from `best` towards `bound` to look next, as a share. This is the choice of Moré and
// Thuente (1994) for a higher value: the cubic's minimum, drawn halfway to the parabola's if that
// is nearer.
double interpolate(const Sample &best, const Sample &bound) {
  if (bound.loss == kTooFar) return kBackOff;
  // In these units the curve is -u + p u^2 + q u^3, for u from 0 to 1.
  const double width = bound.length - best.length;
  const double unit = -best.slope * width;
  const double rise = (bound.loss - best.loss) / unit;
  const double end_slope = bound.slope * width / unit;
  const double p = 3 * rise + 2 - end_slope;
  const double q = end_slope - 1 - 2 * rise;
  const double root = std::sqrt(p * p + 3 * q);
  const double cubic = p >= 0 ? 1 / (p + root) : (root - p) / (3 * q);
  const double parabola = 0.5 / (rise + 1);
  const double share = std::min(cubic, (cubic + parabola) / 2);
  if (!(share > 0 && share < 1)) return kBackOff;
  // The bracket must shrink, whichever end the next sample replaces.
  return std::clamp(share, best.length == 0 ? 1e-3 : kBackOff, 2.0 / 3);
}

}  // namespace

LineSearch::Verdict LineSearch::judge(double loss, double slope, double epsilon) {
  const bool is_finite = std::isfinite(loss) && std::isfinite(slope);
  const Sample sample = is_finite ? Sample{length, loss, slope} : Sample{length, kTooFar, 0};
  const bool decreases =
      sample.loss < start_loss && sample.loss <= start_loss + kDecrease * length * start_slope;
  if (decreases && std::abs(slope) <= -kCurvature * start_slope) return Verdict::accept;
  if (length == best.length) return decreases ? Verdict::accept : Verdict::give_up;

  const double resolution = epsilon * std::abs(start_loss);
  const double advance = length - best.length;
  // The slope can still show that a step was too short when rounding hides it in the loss.
  const bool is_too_short = is_bracketed == 0 && best.length == 0 &&
                            std::abs(sample.loss - start_loss) <= resolution &&
                            sample.slope < kCurvature * start_slope;
  if (decreases && sample.loss < best.loss) {
    if (slope * advance > 0) {
      bound = best;
      is_bracketed = 1;
    }
    best = sample;
  } else if (!is_too_short) {
    bound = sample;
    is_bracketed = 1;
  }

  const double width = bound.length - best.length;
  double next = is_bracketed != 0 ? best.length + interpolate(best, bound) * width
                                  : std::min(length + kGrowth * advance, DBL_MAX);
  if (best.length == 0) {
    const bool stood_still = loss == start_loss && slope == start_slope;
    const bool is_hopeless =
        is_bracketed != 0 && (stood_still || -start_slope * next <= resolution);
    if (is_hopeless || trials >= kMostTrials) return Verdict::give_up;
  } else if (trials >= kEnoughTrials ||
             (is_bracketed != 0 && std::abs(width) <= kNarrow * best.length)) {
    if (best.length == length) return Verdict::accept;
    next = best.length;  // its gradient was not kept
  }
  length = next;
  trials += 1;
  return Verdict::try_again;
}

}  // namespace optstep::schemes
