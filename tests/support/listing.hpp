// The library's own lists of rules and options.
#pragma once

#include <optstep/opt.h>

#include <string>
#include <vector>

namespace optstep::test {

std::vector<std::string> all_rules();

// Whether the rule needs a loss with each step, and refuses clipping, averages and narrow formats.
// The tests that feed every rule random gradients leave it to tests/lbfgs.
bool needs_exact_gradients(const std::string &rule);
// The others.
std::vector<std::string> stochastic_rules();

// Whether the rule refuses a vector.
bool needs_matrices(const std::string &rule);

// Options under which a rounding error in the gradient stays one in the step: no rounding to bf16,
// and no choice of eigenvectors.
std::vector<opt_option> continuous_options(const std::string &rule);

std::vector<opt_option_info> group_options(const std::string &rule);
std::vector<opt_option_info> handle_options();
bool has_option(const std::string &rule, const std::string &name);

}  // namespace optstep::test
