// Rules that work on whole matrices.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "rules/reference/reference.hpp"
#include "support/dense.hpp"

namespace optstep::test {
namespace {

// ---- A tensor as a stack of matrices, each with a row for each output ----

class Stack {
 public:
  Stack(const Settings &o, const Tensor &tensor) {
    std::vector<size_t> shape = tensor.shape;
    const bool row_major = tensor.layout == OPT_ROW_MAJOR;
    for (int i = 0; i < o["stack_dims"] && !shape.empty(); ++i) {
      const auto slowest = row_major ? shape.begin() : shape.end() - 1;
      count *= *slowest;
      shape.erase(slowest);
    }
    is_refused = o["stack_dims"] < 0 && o["outputs_last"] < 0 &&
                 (shape.size() == 3 || (shape.size() > 3 && !row_major));
    has_matrices = shape.size() >= 2;
    if (!has_matrices) {
      count = tensor.size();
      return;
    }
    outputs = o["outputs_last"] == 1 ? shape.back() : shape.front();
    inputs = tensor.size() / count / outputs;
    outputs_adjoin_ = (o["outputs_last"] == 1) == row_major;
  }

  Dense<> read(const Vec &all, size_t k) const {
    return tabulate(outputs, inputs, [&](size_t i, size_t j) { return all[place(k, i, j)]; });
  }
  void write(Vec &all, size_t k, const Dense<> &m) const {
    for (size_t i = 0; i < outputs; ++i) {
      for (size_t j = 0; j < inputs; ++j) all[place(k, i, j)] = m(i, j);
    }
  }

  size_t count = 1;
  size_t outputs = 1;
  size_t inputs = 1;
  bool has_matrices;
  bool is_refused;

 private:
  size_t place(size_t k, size_t i, size_t j) const {
    return k * outputs * inputs + (outputs_adjoin_ ? j * outputs + i : i * inputs + j);
  }

  bool outputs_adjoin_ = false;
};

// ---- Muon and NorMuon ----

std::array<double, 3> coefficients(const Settings &o, size_t step) {
  if (!o.on("polar_express")) return {o["ns_a"], o["ns_b"], o["ns_c"]};
  constexpr std::array<std::array<double, 3>, 7> kTable{
      {{8.28721201814563, -23.595886519098837, 17.300387312530933},
       {4.107059111542203, -2.9478499167379106, 0.5448431082926601},
       {3.9486908534822946, -2.908902115962949, 0.5518191394370137},
       {3.3184196573706015, -2.488488024314874, 0.51004894012372},
       {2.300652019954817, -1.6689039845747493, 0.4188073119525673},
       {1.891301407787398, -1.2679958271945868, 0.37680408948524835},
       {1.8750014808534479, -1.2500016453999487, 0.3750001645474248}}};
  if (step >= kTable.size()) return {1.875, -1.25, 0.375};
  const auto [a, b, c] = kTable.at(step);
  return {a / 1.01, b / std::pow(1.01, 3), c / std::pow(1.01, 5)};
}

double exact_norm(const Dense<> &m) { return norm(Vec(m.values.data(), m.values.size())); }

Dense<> newton_schulz(const Settings &o, Dense<> x) {
  if (x.rows > x.columns) return transposed(newton_schulz(o, transposed(x)));
  x = 1 / std::max(exact_norm(x), o["eps"]) / (o.on("polar_express") ? 1.01 : 1) * x;
  for (size_t step = 0; step < o["ns_steps"]; ++step) {
    const auto [a, b, c] = coefficients(o, step);
    const Dense<> gram = x * transposed(x);
    x = a * x + (b * gram + c * (gram * gram)) * x;
  }
  return x;
}

Dense<> normalize_rows(const Settings &o, const Dense<> &update, double *means) {
  for (size_t i = 0; i < update.rows; ++i) {
    const Vec row(&update.values[i * update.columns], update.columns);
    means[i] = o["beta2"] * means[i] + (1 - o["beta2"]) * sum(row * row) / row.size();
  }
  const Dense<> even = tabulate(update.rows, update.columns, [&](size_t i, size_t j) {
    return update(i, j) / (std::sqrt(means[i]) + 1e-10);
  });
  return exact_norm(update) / (exact_norm(even) + 1e-10) * even;
}

template <bool NormalizesRows>
void muon(const Settings &o, Variable &x) {
  Vec &buffer = x.slot("momentum_buffer");
  average(buffer, o["momentum"], x.g);
  Vec update = o.on("nesterov") ? Vec(o["momentum"] * buffer + (1 - o["momentum"]) * x.g) : buffer;

  const Stack stack(o, x.tensor);
  for (size_t k = 0; k < stack.count; ++k) {
    Dense<> orthogonal = newton_schulz(o, stack.read(update, k));
    if (NormalizesRows) {
      Vec &means = x.slot("second_momentum_buffer", Vec(stack.count * stack.outputs));
      orthogonal = normalize_rows(o, orthogonal, &means[k * stack.outputs]);
    }
    stack.write(update, k, orthogonal);
  }

  const double aspect = 1.0 * stack.outputs / stack.inputs;
  const std::array scales{std::sqrt(std::max(1.0, aspect)),
                          0.2 * std::sqrt(std::max(stack.outputs, stack.inputs)),
                          std::sqrt(aspect)};
  descend(o, x, o["lr"] * scales.at(o["adjust_lr_fn"]) * update, o["lr"] * o["weight_decay"]);
}

bool muon_takes(const Settings &o, const Tensor &tensor) {
  const Stack stack(o, tensor);
  return stack.has_matrices && !stack.is_refused;
}

// The manual's 4% in bf16. Otherwise the iteration multiplies a rounding error by its slope, which
// reaches several hundred under Polar Express.
double muon_error(const Settings &o, const Variable &x) {
  if (o["ns_bits"] == 16 && x.tensor.param_type != OPT_F64) return 0.04;
  return o.on("polar_express") ? 300 * x.epsilon() : 0;
}

// A row's squares may be added one after another, and their rounding errors then walk at random.
double normuon_error(const Settings &o, const Variable &x) {
  return muon_error(o, x) + std::sqrt(x.p.size()) * x.epsilon();
}

// ---- SOAP. Vectors are the columns of a basis, as in the paper. ----

Dense<> with_columns_in(const std::vector<size_t> &order, const Dense<> &m) {
  return tabulate(m.rows, m.columns, [&](size_t i, size_t j) { return m(i, order[j]); });
}

std::vector<size_t> by_descending_diagonal(const Dense<> &m) {
  std::vector<size_t> order(m.rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-m(i, i), i); });
  return order;
}

// By Jacobi's method.
Dense<> eigenvectors(Dense<> a) {
  Dense<> q = identity(a.rows);
  for (int sweep = 0; sweep < 12; ++sweep) {
    for (size_t i = 0; i < a.rows; ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (a(i, j) == 0) continue;
        const double angle = std::atan(2 * a(i, j) / (a(i, i) - a(j, j))) / 2;
        const auto rotate = [&](double &x, double &y) {
          const double old_x = x;
          x = std::cos(angle) * x + std::sin(angle) * y;
          y = std::cos(angle) * y - std::sin(angle) * old_x;
        };
        for (size_t k = 0; k < a.rows; ++k) rotate(q(k, i), q(k, j));
        for (size_t k = 0; k < a.rows; ++k) rotate(a(k, i), a(k, j));
        for (size_t k = 0; k < a.rows; ++k) rotate(a(i, k), a(j, k));
      }
    }
  }
  return with_columns_in(by_descending_diagonal(a), q);
}

// By Gram-Schmidt, twice over.
Dense<> q_of_qr(Dense<> a) {
  const auto dot = [&](size_t i, size_t j) {
    double total = 0;
    for (size_t k = 0; k < a.rows; ++k) total += a(k, i) * a(k, j);
    return total;
  };
  for (size_t j = 0; j < a.columns; ++j) {
    for (size_t turn = 0; turn < 2 * j; ++turn) {
      const double overlap = dot(turn % j, j);
      for (size_t k = 0; k < a.rows; ++k) a(k, j) -= overlap * a(k, turn % j);
    }
    const double length = std::sqrt(dot(j, j));
    for (size_t k = 0; k < a.rows; ++k) a(k, j) /= length;
  }
  return a;
}

bool has_factor(const Settings &o, size_t side) { return side > 1 && side <= o["max_precond_dim"]; }

// One side of matrix k. Its methods take matrices that have that side as their rows.
class Side {
 public:
  Side(const Settings &o, Variable &x, const std::string &name, size_t n, size_t count, size_t k)
      : n_(n), first_(k * n * n) {
    if (!has_factor(o, n)) return;
    lower_ = &x.slot(name + "_factor", Vec(count * n * n));
    basis_ = &x.hidden(name + "_basis", Vec(count * n * n));  // its signs are arbitrary
  }

  Dense<> into_basis(const Dense<> &m) const { return basis_ ? transposed(basis()) * m : m; }
  Dense<> out_of_basis(const Dense<> &m) const { return basis_ ? basis() * m : m; }

  void accumulate(const Dense<> &g, double beta) const {
    if (!basis_) return;
    const Dense<> mean = beta * factor() + (1 - beta) * (g * transposed(g));
    store(*lower_, tabulate(n_, n_, [&](size_t i, size_t j) { return j <= i ? mean(i, j) : 0; }));
  }

  // Returns the largest eigenvalue over the least gap between two.
  double find_basis() const {
    if (!basis_) return 1;
    store(*basis_, eigenvectors(factor()));
    const Dense<> d = transposed(basis()) * factor() * basis();
    double gap = d(0, 0);
    for (size_t i = 1; i < n_; ++i) gap = std::min(gap, d(i - 1, i - 1) - d(i, i));
    return d(0, 0) / gap;
  }

  // Returns v with its rows in the new order.
  Dense<> refresh(const Dense<> &v) const {
    if (!basis_) return v;
    const auto order = by_descending_diagonal(transposed(basis()) * factor() * basis());
    store(*basis_, q_of_qr(factor() * with_columns_in(order, basis())));
    return transposed(with_columns_in(order, transposed(v)));
  }

 private:
  Dense<> basis() const {
    return tabulate(n_, n_, [&](size_t i, size_t j) { return (*basis_)[first_ + i * n_ + j]; });
  }
  Dense<> factor() const {
    return tabulate(n_, n_, [&](size_t i, size_t j) {
      return (*lower_)[first_ + std::max(i, j) * n_ + std::min(i, j)];
    });
  }
  void store(Vec &all, const Dense<> &m) const { std::ranges::copy(m.values, &all[first_]); }

  size_t n_;
  size_t first_;
  Vec *lower_ = nullptr;
  Vec *basis_ = nullptr;
};

void soap(const Settings &o, Variable &x) {
  const Stack stack(o, x.tensor);
  const double t = x.t - 1;
  const double shampoo_beta = o["shampoo_beta"] < 0 ? o["beta2"] : o["shampoo_beta"];
  const double beta_ratio = o["beta1"] * o["beta1"] / o["beta2"];
  const double limit = beta_ratio < 1
                           ? 10 * (1 - o["beta1"]) / std::sqrt((1 - o["beta2"]) * (1 - beta_ratio))
                           : HUGE_VAL;
  Vec &all_m = x.hidden("exp_avg", x.filled(0));  // its signs are those of the bases
  Vec &all_v = x.slot("exp_avg_sq");
  Vec direction = x.filled(0);
  for (size_t k = 0; k < stack.count; ++k) {
    const Side left(o, x, "left", stack.outputs, stack.count, k);
    const Side right(o, x, "right", stack.inputs, stack.count, k);
    const auto into_bases = [&](const Dense<> &m) {
      return left.into_basis(transposed(right.into_basis(transposed(m))));
    };
    const auto out_of_bases = [&](const Dense<> &m) {
      return left.out_of_basis(transposed(right.out_of_basis(transposed(m))));
    };
    const Dense<> g = stack.read(x.g, k);
    left.accumulate(g, shampoo_beta);
    right.accumulate(transposed(g), shampoo_beta);
    if (t == 0) {
      double &condition = x.number("condition", 1);
      condition = std::max({condition, left.find_basis(), right.find_basis()});
      continue;
    }

    const Dense<> h = into_bases(g);
    const auto squared = [&](size_t i, size_t j) { return h(i, j) * h(i, j); };
    Dense<> m = o["beta1"] * stack.read(all_m, k) + (1 - o["beta1"]) * h;
    Dense<> v =
        o["beta2"] * stack.read(all_v, k) + (1 - o["beta2"]) * tabulate(h.rows, h.columns, squared);
    const auto adam = [&](size_t i, size_t j) {
      return std::clamp(m(i, j) / (std::sqrt(v(i, j)) + o["eps"]), -limit, limit);
    };
    stack.write(direction, k, out_of_bases(tabulate(h.rows, h.columns, adam)));

    if (std::fmod(t, o["precondition_frequency"]) == 0) {
      m = out_of_bases(m);
      v = left.refresh(transposed(right.refresh(transposed(v))));
      m = into_bases(m);
    }
    stack.write(all_m, k, m);
    stack.write(all_v, k, v);
  }
  if (t == 0) return;
  x.p -= o["lr"] * std::sqrt(correction(o["beta2"], t)) / correction(o["beta1"], t) * direction;
  decay_decoupled(o, x);
}

// The first gradient must leave at most one vector of a basis to choose, or two correct
// implementations would differ.
bool soap_takes(const Settings &o, const Tensor &tensor) {
  const Stack stack(o, tensor);
  const auto is_determined = [&](size_t side, size_t other) {
    return !has_factor(o, side) || side <= other + 1;
  };
  return !stack.is_refused && is_determined(stack.outputs, stack.inputs) &&
         is_determined(stack.inputs, stack.outputs);
}

// An eigenvector's error is that of its factor, which is some roundings, times the condition. Where
// H is near 0, Adam's first step is steep enough to magnify that fiftyfold.
double soap_error(const Settings & /*o*/, const Variable &x) {
  return std::min(0.01, 500 * x.numbers.at("condition") * x.epsilon());
}

}  // namespace

std::vector<Reference> matrix_references() {
  const std::vector<Move> shared{{{"lr", 0.05}},
                                 {{"weight_decay", 0.2}},
                                 {{"outputs_last", 1}},
                                 {{"stack_dims", 1}, {{"outputs_last", 0}}, false}};
  const std::vector<std::vector<size_t>> shapes{{6, 7}, {4, 4}, {2, 3, 4}};

  const Options exact{{"ns_bits", 32}};
  Reference plain{.rule = "muon",
                  .step = each<muon<false>>,
                  .defaults = {{"lr", 1e-3},
                               {"weight_decay", 0.1},
                               {"momentum", 0.95},
                               {"nesterov", 1},
                               {"ns_a", 3.4445},
                               {"ns_b", -4.775},
                               {"ns_c", 2.0315},
                               {"eps", 1e-7},
                               {"ns_steps", 5},
                               {"adjust_lr_fn", 0},
                               {"ns_bits", 16},
                               {"polar_express", 0}},
                  .moves = {{exact[0]},
                            {{"momentum", 0.7}, exact},
                            {{"nesterov", 0}, exact},
                            {{"ns_a", 3.3}, exact},
                            {{"ns_b", -4.7}, exact},
                            {{"ns_c", 2}, exact},
                            {{"ns_steps", 3}, exact},
                            {{"adjust_lr_fn", 1}, exact},
                            {{"adjust_lr_fn", 2}, exact, false},
                            {{"polar_express", 1}, {exact[0], {"ns_steps", 9}}, false},
                            {{"eps", 100}, exact, false}},
                  .takes = muon_takes,
                  .inherent_error = muon_error};

  Reference normalized = plain;
  normalized.rule = "normuon";
  normalized.step = each<muon<true>>;
  normalized.inherent_error = normuon_error;
  normalized.defaults[0] = {"lr", 0.02};
  normalized.defaults[1] = {"weight_decay", 0};
  normalized.defaults.push_back({"beta2", 0.95});
  normalized.moves.push_back({{"beta2", 0.8}, exact});

  const Reference rotated{.rule = "soap",
                          .step = each<soap>,
                          .defaults = {{"lr", 3e-3},
                                       {"weight_decay", 0.01},
                                       {"beta1", 0.95},
                                       {"beta2", 0.95},
                                       {"shampoo_beta", -1},
                                       {"eps", 1e-8},
                                       {"precondition_frequency", 10},
                                       {"max_precond_dim", 2048}},
                          .moves = {{{"beta1", 0.7}},
                                    {{"beta2", 0.8}},
                                    {{"shampoo_beta", 0.6}},
                                    {{"eps", 0.01}},
                                    {{"precondition_frequency", 1}},
                                    {{"max_precond_dim", 14}}},
                          .takes = soap_takes,
                          .inherent_error = soap_error};

  std::vector<Reference> all{plain, normalized, rotated};
  for (Reference &reference : all) {
    reference.defaults.insert(reference.defaults.end(), {{"stack_dims", -1}, {"outputs_last", -1}});
    reference.moves.insert(reference.moves.end(), shared.begin(), shared.end());
    reference.more_shapes = shapes;
  }
  return all;
}

}  // namespace optstep::test
