#include "support/handle.hpp"

#include <functional>
#include <numeric>

namespace optstep::test {
namespace {

Outcome create(const std::string &rule, size_t n, const Options &options, opt_optimizer **out) {
  return call(opt_create, rule.c_str(), n, options.data(), options.size(), out);
}

Outcome add_group(opt_builder *builder, const Group &group) {
  Outcome outcome = call(opt_builder_add_group, builder, group.name.c_str(), group.rule.c_str(),
                         group.options.data(), group.options.size());
  for (const Tensor &tensor : group.tensors) {
    if (outcome.status != OPT_OK) break;
    const opt_tensor description{.name = tensor.name.c_str(),
                                 .shape = tensor.shape.data(),
                                 .rank = tensor.shape.size(),
                                 .param_type = tensor.param_type,
                                 .grad_type = tensor.grad_type,
                                 .layout = tensor.layout,
                                 .max_sparse_rows = tensor.max_sparse_rows};
    outcome = call(opt_builder_add_tensor, builder, &description, sizeof description);
  }
  return outcome;
}

Outcome build(const Model &model, const Build &finish, opt_optimizer **out) {
  opt_builder *builder = nullptr;
  call(opt_builder_create, &builder).or_throw();
  const std::unique_ptr<opt_builder, decltype(&opt_builder_destroy)> owner(builder,
                                                                           opt_builder_destroy);
  for (const Group &group : model.groups) {
    if (Outcome outcome = add_group(builder, group); outcome.status != OPT_OK) return outcome;
  }
  return call(finish, builder, model.options.data(), model.options.size(), out);
}

}  // namespace

size_t Tensor::size() const {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

Handle::Handle(const std::string &rule, size_t n, const Options &options) {
  opt_optimizer *opt = nullptr;
  create(rule, n, options, &opt).or_throw();
  opt_.reset(opt);
}

Handle::Handle(const Model &model, const Build &finish) {
  opt_optimizer *opt = nullptr;
  build(model, finish, &opt).or_throw();
  opt_.reset(opt);
}

Outcome Handle::step(std::vector<float> &params, const std::vector<float> &grads) {
  if (grads.size() != params.size()) throw std::invalid_argument("lengths differ");
  return call(opt_step, opt_.get(), params.data(), grads.data(), params.size());
}

Outcome Handle::step(Array &params, const Array &grads) { return step({buffers(params, grads)}); }

Outcome Handle::step(const std::vector<opt_buffers> &buffers) {
  return call(opt_step_tensors, opt_.get(), buffers.data(), buffers.size(), sizeof(opt_buffers));
}

Outcome Handle::set(const char *name, double value, const char *group) {
  if (group == nullptr) return call(opt_set, opt_.get(), name, value);
  return call(opt_group_set, opt_.get(), group, name, value);
}

double Handle::get(const char *name, const char *group) const {
  double value = 0;
  (group == nullptr ? call(opt_get, raw(), name, &value)
                    : call(opt_group_get, raw(), group, name, &value))
      .or_throw();
  return value;
}

std::vector<float> Handle::eval(const std::vector<float> &params) const {
  std::vector<float> out(params.size());
  call(opt_eval_params, raw(), params.data(), out.data(), out.size()).or_throw();
  return out;
}

Array Handle::eval(const Array &params, size_t tensor) const {
  Array out(params.type(), params.size(), 0);
  call(opt_eval_tensor, raw(), tensor, params.data(), out.data(), out.type(), out.size())
      .or_throw();
  return out;
}

State Handle::state(size_t tensor) const {
  State state;
  for (size_t index = 0;; ++index) {
    const char *name = nullptr;
    size_t count = 0;
    call(opt_state_at, raw(), tensor, index, &name, &count).or_throw();
    if (name == nullptr) return state;
    std::vector<double> &values = state[name];
    values.resize(count);
    call(opt_read_state, raw(), tensor, name, values.data(), OPT_F64, count).or_throw();
  }
}

Outcome try_create(const std::string &rule, size_t n, const Options &options) {
  opt_optimizer *opt = nullptr;
  Outcome outcome = create(rule, n, options, &opt);
  opt_destroy(opt);
  return outcome;
}

Outcome try_build(const Model &model, const Build &finish) {
  opt_optimizer *opt = nullptr;
  Outcome outcome = build(model, finish, &opt);
  opt_destroy(opt);
  return outcome;
}

opt_buffers buffers(std::vector<float> &params, const std::vector<float> &grads) {
  return {params.data(), params.size(), grads.data(), grads.size(), OPT_F32, OPT_F32};
}

opt_buffers buffers(Array &params, const Array &grads) {
  return {params.data(), params.size(), grads.data(), grads.size(), params.type(), grads.type()};
}

testing::AssertionResult same_bits(const State &a, const State &b) {
  if (a.size() != b.size()) return testing::AssertionFailure() << "the states' names differ";
  for (const auto &[name, values] : a) {
    if (!b.contains(name)) return testing::AssertionFailure() << "only one state has " << name;
    if (auto result = same_bits(values, b.at(name)); !result) return result << " in " << name;
  }
  return testing::AssertionSuccess();
}

}  // namespace optstep::test
