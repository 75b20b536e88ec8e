// A search along a line for a point that meets the strong Wolfe conditions, one sample at a time.
#pragma once

namespace optstep::schemes {

// The loss and its derivative at a distance along the line.
struct Sample {
  double length;
  double loss;
  double slope;
};

// All of it is doubles, since it is kept among a group's numbers. They stay finite.
struct LineSearch {
  enum class Verdict { accept, try_again, give_up };

  // From a point where the slope is negative. The first sample is to be at `first_length`.
  static LineSearch from(double loss, double slope, double first_length) {
    return {.trials = 1,
            .length = first_length,
            .start_loss = loss,
            .start_slope = slope,
            .best = {0, loss, slope}};
  }

  // Takes the sample at `length`, and for try_again sets the next length. A loss or slope that is
  // not finite means too far. `epsilon` is the relative precision of a loss.
  Verdict judge(double loss, double slope, double epsilon);

  double trials;  // the lengths asked for so far
  double length;
  double start_loss;
  double start_slope;
  Sample best;   // the lowest of those with enough decrease, or the start
  Sample bound;  // an acceptable point lies between `best` and this, once is_bracketed
  double is_bracketed;
};

}  // namespace optstep::schemes
