// The later elementwise rules, after torch.optim, optax and schedulefree.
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
  x.p -= o["lr"] / correction(o["beta1"], x.t) * m / u;
}

// What nadam and radam do before they differ.
void decay_and_average(const Settings &o, Variable &x) {
  (o.on("decoupled_weight_decay") ? decay_decoupled : decay_coupled)(o, x);
  average(x.slot("exp_avg"), o["beta1"], x.g);
  average(x.slot("exp_avg_sq"), o["beta2"], x.g * x.g);
}

void nadam(const Settings &o, Variable &x) {
  decay_and_average(o, x);
  const auto mu = [&](double t) {
    return o["beta1"] * (1 - std::pow(0.96, t * o["momentum_decay"]) / 2);
  };
  const double product = x.scalar("mu_product", 1) *= mu(x.t);
  const Vec ahead = mu(x.t + 1) * x.slot("exp_avg") / (1 - product * mu(x.t + 1)) +
                    (1 - mu(x.t)) * x.g / (1 - product);
  x.p -= o["lr"] * ahead / (sqrt(x.slot("exp_avg_sq") / correction(o["beta2"], x.t)) + o["eps"]);
}

void radam(const Settings &o, Variable &x) {
  decay_and_average(o, x);
  const double bias = correction(o["beta2"], x.t);
  const double limit = 2 / (1 - o["beta2"]) - 1;
  const double rho = limit - 2 * x.t * (1 - bias) / bias;
  Vec direction = x.slot("exp_avg") / correction(o["beta1"], x.t);
  if (rho > 5) {
    const double r = std::sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
    direction *= r * std::sqrt(bias) / (sqrt(x.slot("exp_avg_sq")) + o["eps"]);
  }
  x.p -= o["lr"] * direction;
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
  x.p = (1 - o["lambd"] * eta) * x.p - eta * x.g;
  average(x.slot("ax"), 1 - mu, x.p);
  eta = o["lr"] / std::pow(1 + o["lambd"] * o["lr"] * x.t, o["alpha"]);
  mu = 1 / std::max(1.0, x.t - o["t0"]);
}

void lion(const Settings &o, Variable &x) {
  decay_decoupled(o, x);
  Vec &m = x.slot("exp_avg");
  x.p -= o["lr"] * sign(o["beta1"] * m + (1 - o["beta1"]) * x.g);
  average(m, o["beta2"], x.g);
}

void ademamix(const Settings &o, Variable &x) {
  decay_decoupled(o, x);
  Vec &fast = x.slot("exp_avg");
  Vec &slow = x.slot("exp_avg_slow");
  Vec &s = x.slot("exp_avg_sq");
  average(fast, o["beta1"], x.g);
  average(slow, o["beta3"], x.g);
  average(s, o["beta2"], x.g * x.g);
  x.p -= o["lr"] * (fast / correction(o["beta1"], x.t) + o["alpha"] * slow) /
         (sqrt(s / correction(o["beta2"], x.t) + o["eps_root"]) + o["eps"]);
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
  z -= lr * (direction + o["weight_decay"] * x.p);
  average(mean, total > 0 ? 1 - weight / total : 1, z);
  x.p = (1 - beta) * z + beta * mean;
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
