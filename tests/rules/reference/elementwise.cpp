// The later elementwise rules, after torch.optim, optax, Keras and schedulefree.
#include <algorithm>
#include <cmath>

#include "rules/reference/reference.hpp"

namespace optstep::test {
namespace {

void adamax(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &m = x.slot("exp_avg");
  Vec &u = x.slot("exp_inf");
  average(m, o["beta1"], x.g);
  u = maximum(o["beta2"] * u, abs(x.g) + o["eps"]);
  descend(o, x, o["lr"] / correction(o["beta1"], x.t) * m / u);
}

// What nadam and radam do before they differ.
void average_moments(const Settings &o, Variable &x) {
  average(x.slot("exp_avg"), o["beta1"], x.g);
  average(x.slot("exp_avg_sq"), o["beta2"], x.g * x.g);
}

void nadam(const Settings &o, Variable &x) {
  const double shrink = decay_as_chosen(o, x);
  average_moments(o, x);
  const auto mu = [&](double t) {
    return o["beta1"] * (1 - std::pow(0.96, t * o["momentum_decay"]) / 2);
  };
  const double product = x.scalar("mu_product", 1) *= mu(x.t);
  const Vec ahead = mu(x.t + 1) * x.slot("exp_avg") / (1 - product * mu(x.t + 1)) +
                    (1 - mu(x.t)) * x.g / (1 - product);
  descend(o, x,
          o["lr"] * ahead / (sqrt(x.slot("exp_avg_sq") / correction(o["beta2"], x.t)) + o["eps"]),
          shrink);
}

void radam(const Settings &o, Variable &x) {
  const double shrink = decay_as_chosen(o, x);
  average_moments(o, x);
  const double bias = correction(o["beta2"], x.t);
  const double limit = 2 / (1 - o["beta2"]) - 1;
  const double rho = limit - 2 * x.t * (1 - bias) / bias;
  Vec direction = x.slot("exp_avg") / correction(o["beta1"], x.t);
  if (rho > 5) {
    const double r = std::sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
    direction *= r * std::sqrt(bias) / (sqrt(x.slot("exp_avg_sq")) + o["eps"]);
  }
  descend(o, x, o["lr"] * direction, shrink);
}

void rprop(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &size = x.slot("step_size", o["lr"]);
  Vec &previous = x.slot("prev");
  for (size_t i = 0; i < x.p.size(); ++i) {
    const double agreement = x.g[i] * previous[i];
    if (agreement > 0) size[i] *= o["eta_plus"];
    if (agreement < 0) size[i] *= o["eta_minus"];
    size[i] = std::clamp(size[i], o["step_size_min"], o["step_size_max"]);
    previous[i] = agreement < 0 ? 0 : x.g[i];
  }
  x.p -= size * sign(previous);
}

// As in torch, eta and mu are set at the end of a step for the next one.
void asgd(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  double &eta = x.scalar("eta", o["lr"]);
  double &mu = x.scalar("mu", 1);
  x.p = confined(o, (1 - o["lambd"] * eta) * x.p - eta * x.g);
  average(x.slot("ax"), 1 - mu, x.p);
  eta = o["lr"] / std::pow(1 + o["lambd"] * o["lr"] * x.t, o["alpha"]);
  mu = 1 / std::max(1.0, x.t - o["t0"]);
}

void lion(const Settings &o, Variable &x) {
  Vec &m = x.slot("exp_avg");
  descend(o, x, o["lr"] * sign(o["beta1"] * m + (1 - o["beta1"]) * x.g),
          o["lr"] * o["weight_decay"]);
  average(m, o["beta2"], x.g);
}

void ademamix(const Settings &o, Variable &x) {
  Vec &fast = x.slot("exp_avg");
  Vec &slow = x.slot("exp_avg_slow");
  Vec &s = x.slot("exp_avg_sq");
  average(fast, o["beta1"], x.g);
  average(slow, o["beta3"], x.g);
  average(s, o["beta2"], x.g * x.g);
  descend(o, x,
          o["lr"] * (fast / correction(o["beta1"], x.t) + o["alpha"] * slow) /
              (sqrt(s / correction(o["beta2"], x.t) + o["eps_root"]) + o["eps"]),
          o["lr"] * o["weight_decay"]);
}

void adabelief(const Settings &o, Variable &x) {
  const double beta1 = o["beta1"];
  Vec &m = x.slot("exp_avg");
  Vec &s = x.slot("exp_avg_var");
  average(m, beta1, x.g);
  average(s, o["beta2"], (x.g - m) * (x.g - m));
  s += o["eps_root"];
  Vec ahead = m / correction(beta1, x.t);
  if (o.on("nesterov")) {
    ahead = beta1 * m / correction(beta1, x.t + 1) + (1 - beta1) * x.g / correction(beta1, x.t);
  }
  descend(o, x, o["lr"] * ahead / (sqrt(s / correction(o["beta2"], x.t)) + o["eps"]),
          o["lr"] * o["weight_decay"]);
}

void adan(const Settings &o, Variable &x) {
  Vec &previous = x.slot("prev_grad", x.g);
  const Vec change = x.g - previous;
  previous = x.g;
  const auto corrected = [&](const char *name, double beta, const Vec &value) {
    average(x.slot(name), beta, value);
    return Vec(x.slot(name) / correction(beta, x.t));
  };
  const Vec ahead = x.g + (1 - o["beta2"]) * change;
  const Vec m = corrected("exp_avg", o["beta1"], x.g);
  const Vec v = corrected("exp_avg_diff", o["beta2"], change);
  const Vec s = corrected("exp_avg_sq", o["beta3"], ahead * ahead);
  descend(o, x, o["lr"] * (m + (1 - o["beta2"]) * v) / (sqrt(s + o["eps_root"]) + o["eps"]),
          o["lr"] * o["weight_decay"]);
}

void adopt(const Settings &o, Variable &x) {
  const double shrink = decay_as_chosen(o, x);
  Vec &m = x.slot("exp_avg");
  Vec &s = x.slot("exp_avg_sq", x.g * x.g);
  if (x.t == 1) return;

  Vec scaled = x.g / maximum(sqrt(s), x.filled(o["eps"]));
  const double limit = o.on("use_clipping") ? std::pow(x.t - 1, 0.25) : HUGE_VAL;
  for (double &value : scaled) value = std::clamp(value, -limit, limit);
  average(s, o["beta2"], x.g * x.g);
  average(m, o["beta1"], scaled);
  Vec ahead = m;
  if (o.on("nesterov")) average(ahead, o["beta1"], scaled);
  descend(o, x, o["lr"] * ahead, shrink);
}

void ftrl(const Settings &o, Variable &x) {
  Vec &n = x.slot("accumulator", o["initial_accumulator_value"]);
  Vec &z = x.slot("linear");
  const double lr = o["lr"];
  if (lr == 0) return;
  decay_decoupled(o, x);
  const Vec before = pow(n, -o["learning_rate_power"]);
  n += x.g * x.g;
  const Vec after = pow(n, -o["learning_rate_power"]);
  z += x.g + 2 * o["l2_shrinkage_regularization_strength"] * x.p - (after - before) / lr * x.p;
  const Vec excess = maximum(abs(z) - o["l1_regularization_strength"], x.filled(0));
  x.p = -sign(z) * excess / ((after + o["beta"]) / lr + 2 * o["l2_regularization_strength"]);
}

// The paper's three sequences: z descends, x averages z, and p = (1 - beta) z + beta x.
void schedule_free(const Settings &o, Variable &x, double beta, const Vec &direction) {
  const double lr = o["lr"] * std::min(1.0, x.t / std::max(1.0, o["warmup_steps"]));
  double &largest_lr = x.number("lr_max");
  largest_lr = std::max(largest_lr, lr);
  const double weight = std::pow(x.t, o["r"]) * std::pow(largest_lr, o["weight_lr_power"]);
  const double total = x.number("weight_sum") += weight;
  Vec &mean = x.hidden("x", x.p);
  Vec &z = x.slot("z", x.p);
  const double share = total > 0 ? weight / total : 0;
  const Vec unbounded = z - lr * (direction + o["weight_decay"] * x.p);
  z = confined(o, unbounded);
  average(mean, 1 - share, z);
  mean += std::sqrt(share) * (unbounded - z);
  x.p = (1 - beta) * z + beta * mean;
  mean += (confined(o, x.p) - x.p) / beta;  // so that the line above holds of the clamped p
}

Vec schedule_free_x(const Settings & /*o*/, Variable &x) { return x.scratch.at("x"); }

void schedule_free_sgd(const Settings &o, Variable &x) { schedule_free(o, x, o["momentum"], x.g); }

void schedule_free_adamw(const Settings &o, Variable &x) {
  Vec &s = x.slot("exp_avg_sq");
  average(s, o["beta2"], x.g * x.g);
  schedule_free(o, x, o["beta1"], x.g / (sqrt(s / correction(o["beta2"], x.t)) + o["eps"]));
}

}  // namespace

std::vector<Reference> elementwise_references() {
  const Move lr{{"lr", 0.05}};
  const Move decay{{"weight_decay", 0.2}};
  const Move eps{{"eps", 0.01}};
  const Move beta1{{"beta1", 0.7}};
  const Move beta2{{"beta2", 0.8}};
  const Move decoupled{{"decoupled_weight_decay", 1}, {decay.option}};
  const Move warmup{{"warmup_steps", 4}};
  const Move r{{"r", 0.5}};
  const Move lr_power{{"weight_lr_power", 1}, {warmup.option}};
  return {
      {"adamax",
       each<adamax>,
       {{"lr", 2e-3}, {"weight_decay", 0}, {"beta1", 0.9}, {"beta2", 0.999}, {"eps", 1e-8}},
       {lr, decay, beta1, beta2, eps}},
      {"nadam",
       each<nadam>,
       {{"lr", 2e-3},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.999},
        {"eps", 1e-8},
        {"momentum_decay", 4e-3},
        {"decoupled_weight_decay", 0}},
       {lr, decay, beta1, beta2, eps, decoupled, {{"momentum_decay", 0.5}}}},
      {"radam",
       each<radam>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.999},
        {"eps", 1e-8},
        {"decoupled_weight_decay", 0}},
       {lr, decay, beta1, beta2, eps, decoupled}},
      {"rprop",
       each<rprop>,
       {{"lr", 1e-2},
        {"weight_decay", 0},
        {"eta_minus", 0.5},
        {"eta_plus", 1.2},
        {"step_size_min", 1e-6},
        {"step_size_max", 50}},
       {{{"lr", 0.015}},
        decay,
        {{"eta_minus", 0.7}},
        {{"eta_plus", 1.5}},
        {{"step_size_min", 0.007}},
        {{"step_size_max", 0.02}}}},
      {"asgd",
       each<asgd>,
       {{"lr", 1e-2}, {"weight_decay", 0}, {"lambd", 1e-4}, {"alpha", 0.75}, {"t0", 1e6}},
       {lr, decay, {{"lambd", 0.5}}, {{"alpha", 0.4}, {{"lambd", 0.5}}}, {{"t0", 1}}}},
      {"lion",
       each<lion>,
       {{"lr", 1e-4}, {"weight_decay", 1e-3}, {"beta1", 0.9}, {"beta2", 0.99}},
       {lr, decay, beta1, beta2}},
      {"ademamix",
       each<ademamix>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.999},
        {"beta3", 0.9999},
        {"alpha", 5},
        {"eps", 1e-8},
        {"eps_root", 0}},
       {lr, decay, beta1, beta2, eps, {{"beta3", 0.95}}, {{"alpha", 2}}, {{"eps_root", 0.02}}}},
      {"adabelief",
       each<adabelief>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.999},
        {"eps", 1e-16},
        {"eps_root", 1e-16},
        {"nesterov", 0}},
       {lr, decay, beta1, beta2, eps, {{"eps_root", 0.02}}, {{"nesterov", 1}}}},
      {"adan",
       each<adan>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"beta1", 0.98},
        {"beta2", 0.92},
        {"beta3", 0.99},
        {"eps", 1e-8},
        {"eps_root", 1e-8}},
       {lr, decay, beta1, beta2, eps, {{"beta3", 0.9}}, {{"eps_root", 0.02}}}},
      {"adopt",
       each<adopt>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.9999},
        {"eps", 1e-6},
        {"nesterov", 0},
        {"use_clipping", 1},
        {"decoupled_weight_decay", 0}},
       {lr,
        decay,
        beta1,
        beta2,
        decoupled,
        {{"eps", 0.2}},
        {{"nesterov", 1}},
        {.option = {"use_clipping", 0}, .context = {{"eps", 0.2}}, .combines = false}}},
      {"ftrl",
       each<ftrl>,
       {{"lr", 1e-3},
        {"weight_decay", 0},
        {"learning_rate_power", -0.5},
        {"initial_accumulator_value", 0.1},
        {"l1_regularization_strength", 0},
        {"l2_regularization_strength", 0},
        {"l2_shrinkage_regularization_strength", 0},
        {"beta", 0}},
       {lr,
        decay,
        {{"learning_rate_power", -0.7}},
        {{"initial_accumulator_value", 0.3}},
        {{"l1_regularization_strength", 2}},
        {{"l2_regularization_strength", 0.5}},
        {{"l2_shrinkage_regularization_strength", 0.1}},
        {{"beta", 0.2}}}},
      {"schedule_free_adamw",
       each<schedule_free_adamw>,
       {{"lr", 2.5e-3},
        {"weight_decay", 0},
        {"beta1", 0.9},
        {"beta2", 0.999},
        {"eps", 1e-8},
        {"warmup_steps", 0},
        {"r", 0},
        {"weight_lr_power", 2}},
       {lr, decay, beta1, beta2, eps, warmup, r, lr_power},
       schedule_free_x},
      {"schedule_free_sgd",
       each<schedule_free_sgd>,
       {{"lr", 1},
        {"weight_decay", 0},
        {"momentum", 0.9},
        {"warmup_steps", 0},
        {"r", 0},
        {"weight_lr_power", 2}},
       {lr, decay, {{"momentum", 0.7}}, warmup, r, lr_power},
       schedule_free_x},
  };
}

}  // namespace optstep::test
