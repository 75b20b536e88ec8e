// The rules by name. Only this and table.cpp include them.
#pragma once

#include <span>
#include <string_view>

#include "model/rule_info.hpp"

namespace optstep {

std::span<const RuleInfo> all_rules();

// Fails for an unknown name.
const RuleInfo &find_rule(std::string_view name);

}  // namespace optstep
