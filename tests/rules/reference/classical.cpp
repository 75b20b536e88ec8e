// The classical rules.
#include <cmath>

#include "rules/reference/reference.hpp"

namespace optstep::test {
namespace {

// A buffer, once there, follows its recurrence at momentum 0 too. Torch leaves it stale.
bool has_buffer(const Settings &o, const Variable &x) {
  return o.on("momentum") || x.state.contains("momentum_buffer");
}

void sgd(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec direction = x.g;
  if (has_buffer(o, x)) {
    Vec &buffer = x.slot("momentum_buffer", x.g);
    if (x.t > 1) buffer = o["momentum"] * buffer + (1 - o["dampening"]) * x.g;
    direction = o.on("nesterov") ? Vec(x.g + o["momentum"] * buffer) : buffer;
  }
  descend(o, x, o["lr"] * direction);
}

void momentum(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &v = x.slot("velocity");
  v = o["momentum"] * v - o["lr"] * x.g;
  descend(o, x, -v);
}

void ema_momentum(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &v = x.slot("exp_avg");
  average(v, o["beta1"], x.g);
  descend(o, x, o["lr"] * v);
}

// Sutskever's form, on theta itself: p is only the point where the next gradient is taken, so the
// momentum that placed it is the one that the next velocity uses.
void nag(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &theta = x.hidden("theta", x.p);
  Vec &v = x.slot("velocity");
  double &mu = x.number("momentum");
  v = mu * v - o["lr"] * x.g;
  theta += v;
  mu = o["momentum"];
  x.p = theta + mu * v;
  const Vec inside = confined(o, x.p);
  for (size_t i = 0; i < inside.size(); ++i) {
    if (inside[i] == x.p[i]) continue;
    v[i] = 0;
    theta[i] = inside[i];
  }
}

void adagrad(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &s = x.slot("sum", o["initial_accumulator_value"]);
  s += x.g * x.g;
  x.p -= o["lr"] / (1 + (x.t - 1) * o["lr_decay"]) * x.g / (sqrt(s) + o["eps"]);
}

// The textbook's s - m^2, which float64 can afford.
Vec variance(const Settings &o, Variable &x) {
  Vec &s = x.hidden("square_avg", x.filled(0));
  Vec &m = x.slot("grad_avg");
  average(s, o["alpha"], x.g * x.g);
  average(m, o["alpha"], x.g);
  return x.slot("variance") = s - m * m;
}

void rmsprop(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  if (!o.on("centered")) average(x.slot("square_avg"), o["alpha"], x.g * x.g);
  const Vec s = o.on("centered") ? variance(o, x) : x.slot("square_avg");
  Vec direction = x.g / (sqrt(s) + o["eps"]);
  if (has_buffer(o, x)) {
    Vec &buffer = x.slot("momentum_buffer");
    direction = buffer = o["momentum"] * buffer + direction;
  }
  descend(o, x, o["lr"] * direction);
}

void rmsprop_graves(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &v = x.slot("velocity");
  v = o["momentum"] * v - o["lr"] * x.g / sqrt(variance(o, x) + o["eps"]);
  descend(o, x, -v);
}

void adadelta(const Settings &o, Variable &x) {
  decay_coupled(o, x);
  Vec &s = x.slot("square_avg");
  Vec &u = x.slot("acc_delta");
  average(s, o["rho"], x.g * x.g);
  const Vec d = x.g * sqrt(u + o["eps"]) / sqrt(s + o["eps"]);
  average(u, o["rho"], d * d);
  x.p -= o["lr"] * d;
}

void adam(const Settings &o, Variable &x) {
  const double shrink = decay_as_chosen(o, x);
  Vec &m = x.slot("exp_avg");
  average(m, o["beta1"] * std::pow(o["beta1_decay"], x.t - 1), x.g);
  average(x.slot("exp_avg_sq"), o["beta2"], x.g * x.g);
  Vec s = x.slot("exp_avg_sq");
  if (o.on("amsgrad")) s = x.slot("max_exp_avg_sq") = maximum(x.slot("max_exp_avg_sq"), s);
  const double bias = correction(o["beta2"], x.t);
  const Vec denominator = o.on("eps_before_correction")
                              ? Vec((sqrt(s) + o["eps"]) / std::sqrt(bias))
                              : Vec(sqrt(s / bias) + o["eps"]);
  descend(o, x, o["lr"] * (m / correction(o["beta1"], x.t)) / denominator, shrink);
}

Options adam_defaults(double weight_decay, double decoupled) {
  return {{"lr", 1e-3},
          {"weight_decay", weight_decay},
          {"beta1", 0.9},
          {"beta2", 0.999},
          {"eps", 1e-8},
          {"amsgrad", 0},
          {"beta1_decay", 1},
          {"decoupled_weight_decay", decoupled},
          {"eps_before_correction", 0}};
}

}  // namespace

std::vector<Reference> classical_references() {
  const Move lr{{"lr", 0.05}};
  const Move decay{{"weight_decay", 0.2}};
  const Move eps{{"eps", 0.01}};
  const Move mu{{"momentum", 0.7}};
  const auto adam_moves = [&](double decoupled) -> std::vector<Move> {
    return {lr,
            decay,
            eps,
            {{"beta1", 0.7}},
            {{"beta2", 0.8}},
            {{"amsgrad", 1}},
            {{"beta1_decay", 0.9}},
            {.option = {"decoupled_weight_decay", decoupled},
             .context = {decay.option},
             .combines = false},
            {{"eps_before_correction", 1}, {eps.option}}};
  };
  const Options momentum_defaults = {{"lr", 1e-2}, {"weight_decay", 0}, {"momentum", 0.9}};
  return {
      {"sgd",
       each<sgd>,
       {{"lr", 1e-3}, {"weight_decay", 0}, {"momentum", 0}, {"dampening", 0}, {"nesterov", 0}},
       {lr,
        decay,
        mu,
        {{"nesterov", 1}, {mu.option}},
        {.option = {"dampening", 0.3}, .context = {mu.option}, .combines = false}}},
      {"momentum", each<momentum>, momentum_defaults, {lr, decay, mu}},
      {"ema_momentum",
       each<ema_momentum>,
       {{"lr", 1e-2}, {"weight_decay", 0}, {"beta1", 0.9}},
       {lr, decay, {{"beta1", 0.7}}}},
      {"nag",
       each<nag>,
       momentum_defaults,
       {lr, decay, mu},
       [](const Settings &, Variable &x) { return x.scratch.at("theta"); }},
      {"adagrad",
       each<adagrad>,
       {{"lr", 1e-2},
        {"weight_decay", 0},
        {"eps", 1e-10},
        {"lr_decay", 0},
        {"initial_accumulator_value", 0}},
       {lr, decay, eps, {{"lr_decay", 0.1}}, {{"initial_accumulator_value", 0.3}}}},
      {"rmsprop",
       each<rmsprop>,
       {{"lr", 1e-2},
        {"weight_decay", 0},
        {"alpha", 0.99},
        {"eps", 1e-8},
        {"momentum", 0},
        {"centered", 0}},
       {lr, decay, eps, mu, {{"alpha", 0.9}}, {{"centered", 1}}}},
      {"rmsprop_graves",
       each<rmsprop_graves>,
       {{"lr", 1e-4}, {"weight_decay", 0}, {"alpha", 0.95}, {"momentum", 0.9}, {"eps", 1e-4}},
       {lr, decay, eps, mu, {{"alpha", 0.9}}}},
      {"adadelta",
       each<adadelta>,
       {{"lr", 1}, {"weight_decay", 0}, {"rho", 0.9}, {"eps", 1e-6}},
       {lr, decay, eps, {{"rho", 0.7}}}},
      {"adam", each<adam>, adam_defaults(0, 0), adam_moves(1)},
      {"adamw", each<adam>, adam_defaults(1e-2, 1), adam_moves(0)},
  };
}

}  // namespace optstep::test
