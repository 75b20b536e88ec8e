// Adam with decoupled weight decay (Loshchilov and Hutter, 2019).
#pragma once

#include "rules/adam.hpp"

namespace optstep::rules {

struct AdamW : Adam {
  static constexpr const char *name = "adamw";
  static constexpr const char *help = "Adam with decoupled weight decay";
  static constexpr std::array options = [] {
    auto adams = Adam::options;
    adams[OptionName<Adam>("weight_decay").index] = option::decoupled_decay(1e-2);
    adams[OptionName<Adam>("decoupled_weight_decay").index].initial = 1;
    return adams;
  }();
};

}  // namespace optstep::rules
