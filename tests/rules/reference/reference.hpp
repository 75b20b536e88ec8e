// Every rule again, in float64 and straight from its source, sharing nothing with the library.
// A new rule needs one entry in one of the tables; the tests beside this directory do the rest.
#pragma once

#include <map>
#include <span>
#include <string>
#include <valarray>
#include <vector>

#include "support/handle.hpp"

namespace optstep::test {

using Vec = std::valarray<double>;

class Settings {
 public:
  explicit Settings(const Options &options) { set(options); }

  void set(const Options &options) {
    for (const opt_option &option : options) values_[option.name] = option.value;
  }
  double operator[](const std::string &name) const { return values_.at(name); }
  bool on(const std::string &name) const { return values_.at(name) != 0; }
  bool has(const std::string &name) const { return values_.contains(name); }

 private:
  std::map<std::string, double> values_;
};

// One tensor and its state. Elements are in memory order.
struct Variable {
  Tensor tensor;
  Vec p;
  Vec g;
  double t = 0;                           // counts the step in progress
  std::map<std::string, Vec> state;       // what the library must list, under the same names
  std::map<std::string, Vec> scratch;     // arrays and
  std::map<std::string, double> numbers;  // numbers that it may keep in a form of its own

  // Each is `initial` when first named.
  Vec &slot(const std::string &name, const Vec &initial) {
    return state.try_emplace(name, initial).first->second;
  }
  Vec &slot(const std::string &name, double initial = 0) { return slot(name, filled(initial)); }
  double &scalar(const std::string &name, double initial) { return slot(name, Vec{initial})[0]; }
  Vec &hidden(const std::string &name, const Vec &initial) {
    return scratch.try_emplace(name, initial).first->second;
  }
  double &number(const std::string &name, double initial = 0) {
    return numbers.try_emplace(name, initial).first->second;
  }

  Vec filled(double value) const;
  double epsilon() const;  // of the library's arithmetic for this tensor
  // The shape of the row-major tensor with the same memory.
  std::vector<size_t> memory_shape() const;
};

// One option off its default, with the other options that it needs to have an effect.
struct Move {
  opt_option option;
  Options context;
  bool combines = true;  // with the rule's other moves
};

struct Reference {
  std::string rule;
  void (*step)(const Settings &, std::span<Variable>);
  Options defaults;
  std::vector<Move> moves;
  Vec (*eval)(const Settings &, Variable &) = [](const Settings &, Variable &x) { return x.p; };
  // Whether the rule accepts this tensor, and defines one result for it.
  bool (*takes)(const Settings &, const Tensor &) = [](const Settings &, const Tensor &) {
    return true;
  };
  // The relative error that the method allows, beyond a few roundings.
  double (*inherent_error)(const Settings &, const Variable &) =
      [](const Settings &, const Variable &) { return 0.0; };
  std::vector<std::vector<size_t>> more_shapes;  // that its options need, to have an effect

  Options all_moves() const;
};

std::vector<Reference> classical_references();
std::vector<Reference> elementwise_references();
std::vector<Reference> reducing_references();
std::vector<Reference> matrix_references();

// The tables, with `maximize`, the bounds and the cautious options added.
const std::vector<Reference> &references();
const Reference &reference_for(const std::string &rule);

// ---- The vocabulary of the tables ----

// Makes a group's step from that of one tensor.
template <void (*Step)(const Settings &, Variable &)>
void each(const Settings &o, std::span<Variable> group) {
  for (Variable &x : group) Step(o, x);
}

void average(Vec &mean, double beta, const Vec &value);  // mean = beta mean + (1 - beta) value
void decay_coupled(const Settings &o, Variable &x);      // g += weight_decay p
void decay_decoupled(const Settings &o, Variable &x);    // p *= 1 - lr weight_decay
// p -= step, after the decay `shrink` p. It applies the cautious options, where a rule has them.
void descend(const Settings &o, Variable &x, Vec step, double shrink = 0);
// The `shrink` of a rule with decoupled_weight_decay. If that is off, it couples the decay instead.
double decay_as_chosen(const Settings &o, Variable &x);
Vec maximum(const Vec &a, const Vec &b);
Vec confined(const Settings &o, const Vec &a);  // to the bounds; the caller of `step` confines p
Vec sign(const Vec &a);
// In extended precision, so that the reference's own rounding does not show beside float64's.
double correction(double beta, double t);  // 1 - beta^t
double sum(const Vec &a);
double norm(const Vec &a);

}  // namespace optstep::test
