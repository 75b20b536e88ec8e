#include "support/listing.hpp"

#include <algorithm>

namespace optstep::test {
namespace {

std::vector<opt_option_info> options_of(const char *rule) {
  std::vector<opt_option_info> options;
  while (const opt_option_info *option = opt_option_at(rule, options.size())) {
    options.push_back(*option);
  }
  return options;
}

}  // namespace

std::vector<std::string> all_rules() {
  std::vector<std::string> rules;
  while (const opt_rule_info *rule = opt_rule_at(rules.size())) rules.emplace_back(rule->name);
  return rules;
}

bool needs_exact_gradients(const std::string &rule) { return has_option(rule, "line_search"); }

std::vector<std::string> stochastic_rules() {
  std::vector<std::string> rules = all_rules();
  std::erase_if(rules, needs_exact_gradients);
  return rules;
}

bool needs_matrices(const std::string &rule) { return has_option(rule, "ns_steps"); }

std::vector<opt_option> continuous_options(const std::string &rule) {
  if (has_option(rule, "ns_bits")) return {{"ns_bits", 32}};
  if (has_option(rule, "max_precond_dim")) return {{"max_precond_dim", 1}};
  return {};
}

std::vector<opt_option_info> group_options(const std::string &rule) {
  return options_of(rule.c_str());
}

std::vector<opt_option_info> handle_options() { return options_of(nullptr); }

bool has_option(const std::string &rule, const std::string &name) {
  const std::vector<opt_option_info> options = group_options(rule);
  return std::any_of(options.begin(), options.end(),
                     [&](const opt_option_info &option) { return option.name == name; });
}

}  // namespace optstep::test
