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

const std::vector<Reference> &references() {
  static const std::vector<Reference> all = [] {
    std::vector<Reference> joined;
    for (const auto table : {classical_references, elementwise_references, reducing_references}) {
      for (Reference &reference : table()) {
        reference.defaults.push_back({"maximize", 0});
        reference.moves.push_back({{"maximize", 1}});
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

Vec maximum(const Vec &a, const Vec &b) {
  Vec result = a;
  for (size_t i = 0; i < a.size(); ++i) result[i] = std::max(a[i], b[i]);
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
