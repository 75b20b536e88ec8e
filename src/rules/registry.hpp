// The rules and their kernels. Only registry.cpp and table.cpp include their headers.
#pragma once

#include <span>
#include <string_view>

#include "model/rule_info.hpp"

namespace optstep {

struct Kernels;

std::span<const RuleInfo> all_rules();

// Fails for an unknown name.
const RuleInfo &find_rule(std::string_view name);

// The best table that this CPU can run and the variable OPTSTEP_ISA allows. Fails if there is none.
const Kernels &choose_kernels();

}  // namespace optstep
