// The rules with sums over a row, tensor or group, after optax, torch.optim, prodigyopt and FBGEMM.
#include <algorithm>
#include <cmath>
#include <limits>

#include "rules/reference/reference.hpp"

namespace optstep::test {
namespace {

double mean(const Vec &a) { return sum(a) / static_cast<double>(a.size()); }

double rms(const Vec &a) { return norm(a) / std::sqrt(static_cast<double>(a.size())); }

// The mean of each run of `width` elements.
Vec row_means(const Vec &a, size_t width) {
  Vec means(a.size() / width);
  for (size_t row = 0; row < means.size(); ++row) {
    means[row] = mean(a[std::slice(row * width, width, 1)]);
  }
  return means;
}

double trust_ratio(const Vec &p, const Vec &update, double coefficient, double eps) {
  if (norm(p) == 0 || norm(update) == 0) return 1;
  return coefficient * norm(p) / (norm(update) + eps);
}

void lamb(const Settings &o, Variable &x) {
  average(x.slot("exp_avg"), o["beta1"], x.g);
  average(x.slot("exp_avg_sq"), o["beta2"], x.g * x.g);
  const Vec m = x.slot("exp_avg") / correction(o["beta1"], x.t);
  const Vec s = x.slot("exp_avg_sq") / correction(o["beta2"], x.t);
  const Vec update = m / (sqrt(s + o["eps_root"]) + o["eps"]) + o["weight_decay"] * x.p;
  descend(o, x, o["lr"] * trust_ratio(x.p, update, 1, 0) * update);
}

void lars(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  const Vec update = -o["lr"] * trust_ratio(x.p, x.g, o["trust_coefficient"], o["eps"]) * x.g;
  Vec &v = x.slot("velocity");
  v = o["momentum"] * v + update;
  descend(o, x, -(o.on("nesterov") ? Vec(o["momentum"] * v + update) : v));
}

// The last two dimensions are factored; any before them number separate matrices.
Vec factored_variance(Variable &x, double beta, double eps1) {
  const std::vector<size_t> shape = x.memory_shape();
  const size_t width = shape.back();
  const size_t height = shape[shape.size() - 2];
  const size_t n = x.p.size();
  const auto column_of = [&](size_t i) { return i / (height * width) * width + i % width; };

  const Vec squares = x.g * x.g;
  Vec column_means(n / height);
  for (size_t i = 0; i < n; ++i) {
    column_means[column_of(i)] += squares[i] / static_cast<double>(height);
  }
  Vec &rows = x.slot("row_var", Vec(n / width));
  Vec &columns = x.slot("col_var", Vec(n / height));
  average(rows, beta, row_means(squares, width));
  average(columns, beta, column_means);

  const Vec totals = row_means(rows, height);
  Vec estimate(n);
  for (size_t i = 0; i < n; ++i) {
    estimate[i] =
        rows[i / width] * columns[column_of(i)] / std::max(totals[i / (height * width)], eps1);
  }
  return estimate;
}

void adafactor(const Settings &o, Variable &x) {
  const double eps1 = o.on("eps1") ? o["eps1"] : x.epsilon();
  const double beta = 1 - std::pow(x.t, o["beta2_decay"]);
  const double size = std::max(o["eps2"], rms(x.p)) * std::min(o["lr"], 1 / std::sqrt(x.t));
  const bool factored = x.tensor.shape.size() > 1;
  if (!factored) average(x.slot("variance"), beta, x.g * x.g);
  const Vec variance = factored ? factored_variance(x, beta, eps1) : x.slot("variance");
  const Vec update = x.g / sqrt(maximum(variance, x.filled(eps1 * eps1)));
  descend(o, x, size / std::max(1.0, rms(update) / o["d"]) * update, o["lr"] * o["weight_decay"]);
}

void rowwise_adagrad(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  const size_t rows = x.tensor.shape.empty() ? 1 : x.memory_shape().front();
  const size_t width = x.p.size() / rows;
  Vec &s = x.slot("sum", Vec(rows));
  s += row_means(x.g * x.g, width);
  const Vec rate = o["lr"] / (sqrt(s) + o["eps"]);
  for (size_t i = 0; i < x.p.size(); ++i) x.p[i] -= rate[i / width] * x.g[i];
}

void prodigy(const Settings &o, std::span<Variable> group) {
  Variable &first = group.front();  // keeps the group's numbers
  const double d0 = o["d0"];
  for (Variable &x : group) x.slot("p0", x.p);
  if (o["lr"] == 0) return;
  const double t = ++first.number("t");
  double &d = first.number("d", d0);
  double &d_max = first.number("d_max", d0);
  double &numerator = first.number("d_numerator");
  const double beta3 = o.on("beta3") ? o["beta3"] : std::sqrt(o["beta2"]);
  double rate = d * o["lr"];
  if (o.on("use_bias_correction")) {
    rate *= std::sqrt(correction(o["beta2"], t)) / correction(o["beta1"], t);
  }

  numerator *= beta3;
  double denominator = 0;
  for (Variable &x : group) {
    if (!o.on("decouple")) decay_coupled(o, x);
    const Vec travelled = x.slot("p0") - x.p;
    numerator += d / d0 * rate * sum(x.g * travelled);
    average(x.slot("exp_avg"), o["beta1"], d * x.g);
    average(x.slot("exp_avg_sq"), o["beta2"], d * d * x.g * x.g);
    Vec &s = x.slot("s");
    s = beta3 * s + d / d0 * (o.on("safeguard_warmup") ? d : rate) * x.g;
    denominator += sum(abs(s));
  }

  const double estimate = o["d_coef"] * numerator / denominator;
  if (d == d0) d = std::max(d, estimate);
  d_max = std::max(d_max, estimate);
  d = std::min(d_max, d * o["growth_rate"]);

  for (Variable &x : group) {
    descend(o, x, rate * x.slot("exp_avg") / (sqrt(x.slot("exp_avg_sq")) + d * o["eps"]),
            o.on("decouple") ? rate * o["weight_decay"] : 0);
  }
}

}  // namespace

std::vector<Reference> reducing_references() {
  const Move lr{{"lr", 0.05}};
  const Move decay{{"weight_decay", 0.2}};
  const Move eps{{"eps", 0.01}};
  // From the default d0, prodigy's first steps are a few units in the last place of a float.
  const Options d0 = {{"d0", 0.01}};
  return {
      {"lamb",
       each<lamb>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.999},
        {"eps", 1e-6},
        {"eps_root", 0}},
       {lr, decay, eps, {{"beta1", 0.7}}, {{"beta2", 0.8}}, {{"eps_root", 0.02}}}},
      {"lars",
       each<lars>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"trust_coefficient", 1e-3},
        {"eps", 0},
        {"momentum", 0.9},
        {"nesterov", 0}},
       {lr,
        decay,
        {{"eps", 0.5}},
        {{"trust_coefficient", 0.3}},
        {{"momentum", 0.7}},
        {{"nesterov", 1}}}},
      {"adafactor",
       each<adafactor>,
       {{"lr", 1e-2},
        {"weight_decay", 0},
        {"beta2_decay", -0.8},
        {"eps1", 0},
        {"eps2", 1e-3},
        {"d", 1}},
       {{{"lr", 0.5}},
        decay,
        {{"beta2_decay", -0.5}},
        {{"d", 1.05}},
        {.option = {"eps1", 0.6}, .combines = false},
        {.option = {"eps2", 0.9}, .combines = false}}},
      {"rowwise_adagrad",
       each<rowwise_adagrad>,
       {{"lr", 1e-2}, {"weight_decay", 0}, {"eps", 1e-10}},
       {lr, decay, eps}},
      {"prodigy",
       prodigy,
       {{"lr", 1},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.999},
        {"beta3", 0},
        {"eps", 1e-8},
        {"decouple", 1},
        {"use_bias_correction", 0},
        {"safeguard_warmup", 0},
        {"d0", 1e-6},
        {"d_coef", 1},
        {"growth_rate", std::numeric_limits<double>::infinity()}},
       {{d0[0]},
        {{"lr", 0.7}, d0},
        {decay.option, d0},
        {eps.option, d0},
        {{"beta1", 0.7}, d0},
        {{"beta2", 0.8}, d0},
        {{"beta3", 0.6}, d0},
        {{"decouple", 0}, {d0[0], decay.option}},
        {{"use_bias_correction", 1}, d0},
        {{"safeguard_warmup", 1}, {d0[0], {"lr", 0.7}}},
        {{"d_coef", 4}, d0},
        {{"growth_rate", 1.1}, d0}}},
  };
}

}  // namespace optstep::test
