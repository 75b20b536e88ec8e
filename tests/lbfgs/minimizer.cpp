#include "lbfgs/minimizer.hpp"

namespace optstep::test {

Model lbfgs_model(const std::vector<size_t> &sizes, opt_type type, const Options &group_options,
                  const Options &handle_options) {
  Group group{"all", "lbfgs", group_options};
  for (const size_t size : sizes)
    group.tensors.push_back({std::to_string(group.tensors.size()), {size}, type, type});
  return {{group}, handle_options};
}

Minimizer::Minimizer(Problem function, const Values &start, const Model &model)
    : problem(std::move(function)),
      tensors(model.groups[0].tensors.size()),
      handle(model),
      params(model.groups[0].tensors[0].param_type, start),
      grads(params.type(), start.size(), 0) {}

Minimizer::Minimizer(Problem function, const Values &start, opt_type type, const Options &options)
    : Minimizer(std::move(function), start, lbfgs_model({start.size()}, type, options)) {}

double Minimizer::evaluate() {
  const Evaluation found = problem(params.values());
  grads = Array(params.type(), found.gradient);
  if (handle.get("line_search") != 0) handle.set("loss", found.loss).or_throw();
  return found.loss;
}

double Minimizer::step() {
  const double loss = evaluate();
  handle.step(params, grads).or_throw();
  return loss;
}

int Minimizer::converge(int most) {
  for (int evaluations = 1; evaluations <= most; ++evaluations) {
    step();
    if (handle.get("converged") != 0) return evaluations;
  }
  throw std::runtime_error("it has not converged");
}

double Minimizer::number(const char *name) const {
  double value = 0;
  call(opt_read_state, handle.raw(), 0, name, &value, OPT_F64, 1).or_throw();
  return value;
}

State Minimizer::everything() const {
  State all{{"params", params.values()}};
  for (size_t i = 0; i < tensors; ++i) {
    for (const auto &[name, values] : handle.state(i)) all[std::to_string(i) + name] = values;
  }
  return all;
}

}  // namespace optstep::test
