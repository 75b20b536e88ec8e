#include "recipe.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string_view>

namespace fashion {
namespace {

using Options = std::vector<optstep::Option>;

constexpr const char *kDefaultRule = "adamw";
constexpr std::string_view kBiasesPrefix = "biases.";

Assignment parse_assignment(const std::string &word) {
  const auto fault = [&](const char *cause) {
    return std::invalid_argument("'" + word + "': " + cause);
  };
  const std::size_t equals = word.find('=');
  const std::string_view text = std::string_view(word).substr(equals + 1);
  if (equals == 0 || text.empty()) throw fault("write an option as NAME=VALUE, with no spaces");
  if (text.find('=') != std::string_view::npos) throw fault("put a space between options");
  if (text.find(',') != std::string_view::npos) {
    throw fault("a number takes a decimal point and no comma, as in 0.5 or 1024");
  }
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw fault("the value must be a number such as 0.5 or 1e-3; a switch is 0 or 1");
  }
  return {word.substr(0, equals), value};
}

bool is_option_of(const char *rule, std::string_view name) {
  return std::ranges::any_of(optstep::options(rule),
                             [&](const opt_option_info &option) { return option.name == name; });
}

// Adds those of `defaults` that `options` does not name.
void fill_in(Options &options, const Options &defaults) {
  for (const optstep::Option &fallback : defaults) {
    const std::string_view name = fallback.name;
    if (std::ranges::none_of(options, [&](const auto &option) { return option.name == name; })) {
      options.push_back(fallback);
    }
  }
}

}  // namespace

std::vector<Recipe> parse_recipes(const std::vector<std::string> &words) {
  const auto is_rule = [](const std::string &word) { return word.find('=') == std::string::npos; };
  std::vector<Recipe> recipes;
  if (std::ranges::none_of(words, is_rule)) recipes.push_back({kDefaultRule, kDefaultRule});
  for (const std::string &word : words) {
    if (is_rule(word)) {
      const char *rule = recipes.empty() ? kDefaultRule : recipes.back().rule.c_str();
      const bool known_rule = !optstep::options(word).empty();  // "momentum" is both
      if (!known_rule && (is_option_of(rule, word) || is_option_of(nullptr, word))) {
        throw std::invalid_argument(word + "=VALUE is how to write this option, with no spaces");
      }
      recipes.push_back({word, word});
      continue;
    }
    const Assignment option = parse_assignment(word);
    if (recipes.empty()) throw std::invalid_argument("put '" + word + "' after its rule");
    recipes.back().label += " " + word;
    recipes.back().options.push_back(option);
  }
  return recipes;
}

optstep::Optimizer build_optimizer(const Recipe &recipe, const Network &network,
                                   opt_type param_type, opt_type grad_type,
                                   const Options &handle_defaults) {
  Options handle;
  Options weights;
  Options biases;
  for (const auto &[name, value] : recipe.options) {
    if (name.starts_with(kBiasesPrefix)) {
      biases.push_back({name.c_str() + kBiasesPrefix.size(), value});
    } else {
      (is_option_of(nullptr, name) ? handle : weights).push_back({name.c_str(), value});
    }
  }
  const bool matrices_only = recipe.rule == "muon" || recipe.rule == "normuon";
  fill_in(handle, handle_defaults);
  fill_in(biases, {{"weight_decay", 0}});
  if (!matrices_only) fill_in(biases, weights);

  optstep::Builder builder;
  builder.add_group("weights", recipe.rule, weights);
  builder.add_group("biases", matrices_only ? "adamw" : recipe.rule.c_str(), biases);
  for (const auto &[name, extents] : network.tensors()) {
    builder.add_tensor({name, extents, param_type, grad_type},
                       extents.size() == 2 ? "weights" : "biases");
  }
  return builder.build(handle);
}

}  // namespace fashion
