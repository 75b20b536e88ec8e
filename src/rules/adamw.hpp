// Adam with decoupled weight decay (Loshchilov and Hutter, 2019).
#pragma once

#include "rules/adam.hpp"

namespace optstep::rules {

struct AdamW : Adam {
  static constexpr const char *name = "adamw";
  static constexpr const char *help = "Adam with decoupled weight decay";
  static constexpr std::array options = [] {
    auto adams = Adam::options;
    adams[1] = option::decoupled_decay(1e-2);
    return adams;
  }();

  static Scalars<double> prepare(Step<Adam> &step) {
    step.decouple_decay();
    return Adam::prepare(step);
  }
};

}  // namespace optstep::rules
