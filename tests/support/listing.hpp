// The library's own lists of rules and options.
#pragma once

#include <optstep/opt.h>

#include <string>
#include <vector>

namespace optstep::test {

std::vector<std::string> all_rules();

// all_rules() without those that this build or machine cannot run: `muon` needs a BLAS.
std::vector<std::string> available_rules();

std::vector<opt_option_info> group_options(const std::string &rule);
std::vector<opt_option_info> handle_options();
bool has_option(const std::string &rule, const std::string &name);

}  // namespace optstep::test
