// A handle's description, with the options and schedules that a checkpoint gives it.
#pragma once

#include <span>

#include "checkpoint/manifest.hpp"
#include "model/model.hpp"

namespace optstep::checkpoint {

// Each value is checked as its setter would check it.
Settings restored_settings(const Settings &own, const Manifest &manifest);

// The options that stay with a handle come from `own`, or from the record if that is null.
Group group_of(const GroupRecord &record, const RuleInfo &rule, const OptionValues *own);

// `groups` has a record for each group, or null where it keeps its own options.
Model restored_model(const Model &own, const Settings &settings,
                     std::span<const GroupRecord *const> groups);

}  // namespace optstep::checkpoint
