// NorMuon (Li et al., 2025): Muon, with the step of each output evened out by a second moment.
#pragma once

#include "rules/muon.hpp"

namespace optstep::rules {

struct NorMuon : Muon {
  static constexpr const char *name = "normuon";
  static constexpr const char *help = "Muon with a second moment for each output";
  static constexpr std::array options = muon_options(
      0.02, 0, Option{"beta2", 0.95, kBelowOne, "decay of each output's average squared step"});
  static constexpr std::array slots{Muon::slots[0], Slot{.name = "second_momentum_buffer",
                                                         .min_bits = 32,
                                                         .nonnegative = true,
                                                         .shape = Slot::Shape::rows}};

  static Scheme::Parameters parameters(const StepFacts &facts) {
    const Step<NorMuon> step{facts};
    Scheme::Parameters all = Muon::parameters({facts});
    all.rows = {.slot = 1, .rate = 1 - step["beta2"], .eps = 1e-10};
    return all;
  }
};

}  // namespace optstep::rules
