#include "api/training.hpp"

#include <numeric>
#include <utility>

#include "support/listing.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

uint64_t seed_of(const std::string &name, uint64_t batch) {
  return std::accumulate(name.begin(), name.end(), batch,
                         [](uint64_t seed, unsigned char c) { return seed * 257 + c; });
}

Options most_state(const std::string &rule) {
  if (rule == "sgd") return {{"momentum", 0.9}};
  if (rule == "rmsprop") return {{"momentum", 0.9}, {"centered", 1}};
  if (rule == "adam") return {{"amsgrad", 1}};
  return {};
}

}  // namespace

Training::Training(Model description) : model(std::move(description)), handle(model) {
  for (const Group &group : model.groups) {
    tensors.insert(tensors.end(), group.tensors.begin(), group.tensors.end());
  }
  for (const Tensor &tensor : tensors) {
    params.emplace_back(tensor.param_type, random_doubles(tensor.size(), ~seed_of(tensor.name, 0)));
  }
  draw(0);
}

void Training::draw(uint64_t batch, double scale) {
  grads.clear();
  for (const Tensor &tensor : tensors) {
    grads.emplace_back(tensor.grad_type,
                       random_doubles(tensor.size(), seed_of(tensor.name, batch), -scale, scale));
  }
}

std::vector<opt_buffers> Training::buffers() {
  std::vector<opt_buffers> entries(tensors.size());
  for (size_t i = 0; i < entries.size(); ++i) entries[i] = test::buffers(params[i], grads[i]);
  return entries;
}

std::vector<opt_buffers> Training::buffers_without_grads() {
  std::vector<opt_buffers> entries = buffers();
  for (opt_buffers &entry : entries) {
    entry.grads = nullptr;
    entry.grad_count = 0;
  }
  return entries;
}

Outcome Training::step_in_parts(const std::vector<opt_buffers> &entries) const {
  for (const auto part : {opt_measure, opt_update}) {
    for (size_t i = 0; i < entries.size(); ++i) {
      Outcome outcome = call(part, raw(), i, &entries[i], kBuffersSize);
      if (outcome.status != OPT_OK) return outcome;
    }
  }
  return finish();
}

Outcome Training::measure(size_t tensor) {
  return call(opt_measure, raw(), tensor, &buffers().at(tensor), kBuffersSize);
}

Outcome Training::update(size_t tensor) {
  return call(opt_update, raw(), tensor, &buffers().at(tensor), kBuffersSize);
}

Outcome Training::accumulate(const std::vector<opt_buffers> &entries, double weight) const {
  return call(opt_accumulate, raw(), entries.data(), entries.size(), kBuffersSize, weight);
}

void Training::train(int steps, double scale) {
  for (int i = 0; i < steps; ++i) {
    draw(static_cast<uint64_t>(handle.get("step")), scale);
    step().or_throw();
  }
}

State Training::tensor_progress(size_t tensor) const {
  State state = handle.state(tensor);
  state["params"] = params[tensor].values();
  state["eval"] = handle.eval(params[tensor], tensor).values();
  return state;
}

State Training::progress() const {
  State all{{"step", {handle.get("step")}}};
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (auto &[name, values] : tensor_progress(i)) {
      all[tensors[i].name + "." + name] = std::move(values);
    }
  }
  return all;
}

State Training::snapshot() const {
  State all = progress();
  for (const opt_option_info &option : handle_options()) {
    all[option.name] = {handle.get(option.name)};
  }
  for (const Group &group : model.groups) {
    for (const opt_option_info &option : group_options(group.rule)) {
      all[group.name + ":" + option.name] = {handle.get(option.name, group.name.c_str()),
                                             scheduled(handle, option.name, group.name.c_str())};
    }
  }
  const std::vector<uint8_t> bytes = checkpoint();
  all["checkpoint"].assign(bytes.begin(), bytes.end());
  return all;
}

std::vector<uint8_t> Training::checkpoint() const {
  std::vector<uint8_t> bytes;
  size_t length = 0;
  const auto save = [&] {
    return call(opt_save_memory, raw(), bytes.data(), bytes.size(), &length, nullptr, 0, 0);
  };
  if (save().status == OPT_ERR_SEQUENCE) return {};
  bytes.resize(length);
  save().or_throw();
  return bytes;
}

Model matrices(const std::string &rule, const Options &handle_options, const Options &group_options,
               opt_type type) {
  Options options = most_state(rule);
  options.insert(options.end(), group_options.begin(), group_options.end());
  const std::vector<Tensor> tensors = {{"first", {5, 7}, type, type},
                                       {"second", {33, 9}, type, type},
                                       {"third", {3, 43}, type, type}};
  return {{{"all", rule, options, tensors}}, handle_options};
}

Model one_vector(const std::string &rule, size_t n, const Options &handle_options,
                 const Options &group_options, opt_type type) {
  return {{{"all", rule, group_options, {{"vector", {n}, type, type}}}}, handle_options};
}

Outcome set_schedule(const Handle &handle, const char *name,
                     const std::vector<opt_segment> &segments, int64_t start, const char *group) {
  return call(opt_set_schedule, handle.raw(), group, name, segments.data(), segments.size(),
              sizeof(opt_segment), start);
}

double scheduled(const Handle &handle, const char *name, const char *group) {
  double value = 0;
  call(opt_get_scheduled, handle.raw(), group, name, &value).or_throw();
  return value;
}

Outcome write_state(const Handle &handle, size_t tensor, const std::string &name,
                    const std::vector<double> &values) {
  return call(opt_write_state, handle.raw(), tensor, name.c_str(), values.data(), OPT_F64,
              values.size());
}

Array join(const std::vector<Array> &arrays) {
  std::vector<double> all;
  for (const Array &array : arrays) {
    const std::vector<double> values = array.values();
    all.insert(all.end(), values.begin(), values.end());
  }
  return {arrays.front().type(), all};
}

double mean(const std::vector<double> &values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

}  // namespace optstep::test
