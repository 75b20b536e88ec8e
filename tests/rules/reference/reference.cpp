#include "rules/reference/reference.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace optstep::test {

Vec Variable::filled(double value) const {
  Vec result(value, p.size());
  return result;
}

double Variable::epsilon() const {
  return tensor.param_type == OPT_F64 ? DBL_EPSILON : FLT_EPSILON;
}

std::vector<size_t> Variable::memory_shape() const {
  if (tensor.layout == OPT_ROW_MAJOR) return tensor.shape;
  return {tensor.shape.rbegin(), tensor.shape.rend()};
}

Options Reference::all_moves() const {
  Options options;
  for (const Move &move : moves) {
    if (move.combines) options.push_back(move.option);
  }
  return options;
}

namespace {

// For each rule that has the option, the others that give it an effect.
using Contexts = std::map<std::string, Options>;

void add_switch(Reference &reference, const char *name, const Contexts &contexts) {
  if (!contexts.contains(reference.rule)) return;
  reference.defaults.push_back({name, 0});
  reference.moves.push_back(
      {.option = {name, 1}, .context = contexts.at(reference.rule), .combines = false});
}

void add_cautious_options(Reference &reference) {
  const Options momentum = {{"momentum", 0.7}};
  const Options decay = {{"weight_decay", 0.2}};
  const Options decoupled = {decay[0], {"decoupled_weight_decay", 1}};
  const Options prodigy = {decay[0], {"d0", 0.01}};
  const Options muon = {{"ns_bits", 32}};  // in bf16, an element near 0 may take either sign
  add_switch(
      reference, "cautious",
      {{"sgd", momentum},      {"rmsprop", momentum}, {"momentum", {}},  {"ema_momentum", {}},
       {"rmsprop_graves", {}}, {"adam", decay},       {"adamw", decay},  {"adamax", {}},
       {"nadam", {}},          {"radam", {}},         {"lion", {}},      {"ademamix", {}},
       {"adabelief", {}},      {"adan", {}},          {"adopt", {}},     {"lamb", decay},
       {"lars", {}},           {"muon", muon},        {"normuon", muon}, {"prodigy", prodigy}});
  add_switch(reference, "cautious_decay",
             {{"adam", decoupled},
              {"adamw", {decay[0], {"cautious", 1}}},
              {"nadam", decoupled},
              {"radam", decoupled},
              {"adopt", decoupled},
              {"lion", decay},
              {"ademamix", decay},
              {"adabelief", decay},
              {"adan", decay},
              {"adafactor", decay},
              {"muon", muon},
              {"normuon", {muon[0], decay[0]}},
              {"prodigy", prodigy}});
}

}  // namespace

const std::vector<Reference> &references() {
  static const std::vector<Reference> all = [] {
    std::vector<Reference> joined;
    for (const auto table :
         {classical_references, elementwise_references, reducing_references, matrix_references}) {
      for (Reference &reference : table()) {
        reference.defaults.push_back({"maximize", 0});
        reference.moves.push_back({{"maximize", 1}});
        reference.defaults.insert(reference.defaults.end(),
                                  {{"param_min", -HUGE_VAL}, {"param_max", HUGE_VAL}});
        reference.moves.push_back({.option = {"param_min", -0.25}, .combines = false});
        reference.moves.push_back({.option = {"param_max", 0.375}, .combines = false});
        add_cautious_options(reference);
        joined.push_back(reference);
      }
    }
    return joined;
  }();
  return all;
}

const Reference &reference_for(const std::string &rule) {
  for (const Reference &reference : references()) {
    if (reference.rule == rule) return reference;
  }
  throw std::invalid_argument("tests/rules/reference has no entry for " + rule);
}

void average(Vec &mean, double beta, const Vec &value) { mean = beta * mean + (1 - beta) * value; }

void decay_coupled(const Settings &o, Variable &x) { x.g += o["weight_decay"] * x.p; }

void decay_decoupled(const Settings &o, Variable &x) { x.p *= 1 - o["lr"] * o["weight_decay"]; }

void descend(const Settings &o, Variable &x, Vec step, double shrink) {
  Vec decay = shrink * x.p;
  if (o.has("cautious_decay") && o.on("cautious_decay")) decay[step * x.p < 0.0] = 0;
  if (o.has("cautious") && o.on("cautious")) {
    Vec mask = x.filled(0);
    mask[step * x.g > 0.0] = 1;
    step *= mask / std::max(sum(mask) / static_cast<double>(mask.size()), 1e-3);
  }
  x.p -= decay + step;
}

double decay_as_chosen(const Settings &o, Variable &x) {
  if (o.on("decoupled_weight_decay")) return o["lr"] * o["weight_decay"];
  decay_coupled(o, x);
  return 0;
}

Vec maximum(const Vec &a, const Vec &b) {
  Vec result = a;
  for (size_t i = 0; i < a.size(); ++i) result[i] = std::max(a[i], b[i]);
  return result;
}

Vec confined(const Settings &o, const Vec &a) {
  Vec result = a;
  const double lowest = o["param_min"];
  const double highest = o["param_max"];
  for (double &value : result) value = std::clamp(value, lowest, highest);
  return result;
}

Vec sign(const Vec &a) {
  return a.apply([](double value) { return value == 0 ? 0 : std::copysign(1.0, value); });
}

double correction(double beta, double t) {
  return static_cast<double>(1 - std::pow(static_cast<long double>(beta), t));
}

double sum(const Vec &a) { return static_cast<double>(std::accumulate(begin(a), end(a), 0.0L)); }

double norm(const Vec &a) { return std::sqrt(sum(a * a)); }

}  // namespace optstep::test
