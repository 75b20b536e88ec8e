// An owning optimizer handle for tests. A function that returns an Outcome leaves failure to the
// test; any other throws, which GoogleTest reports with the library's message.
#pragma once

#include <optstep/opt.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "support/array.hpp"
#include "support/outcome.hpp"

namespace optstep::test {

using Options = std::vector<opt_option>;

struct Tensor {
  std::string name;
  std::vector<size_t> shape;
  opt_type param_type = OPT_F32;
  opt_type grad_type = OPT_F32;
  opt_layout layout = OPT_ROW_MAJOR;
  size_t max_sparse_rows = 0;

  size_t size() const;
};

struct Group {
  std::string name;
  std::string rule;
  Options options;
  std::vector<Tensor> tensors;
};

// Model{.groups = {{"body", "adamw", {{"lr", 0.1}}, {{"w", {4, 3}}, {"b", {4}}}}},
//       .options = {{"clip_norm", 1}}}
struct Model {
  std::vector<Group> groups;
  Options options;
};

// Every piece of one tensor's state, by name.
using State = std::map<std::string, std::vector<double>>;

// Stands in for opt_builder_build.
using Build = std::function<opt_status(const opt_builder *, const opt_option *, size_t,
                                       opt_optimizer **, opt_error *)>;

class Handle {
 public:
  Handle(const std::string &rule, size_t n, const Options &options = {});
  explicit Handle(const Model &model, const Build &finish = opt_builder_build);

  opt_optimizer *raw() const { return opt_.get(); }

  Outcome step(std::vector<float> &params, const std::vector<float> &grads);
  Outcome step(Array &params, const Array &grads);
  Outcome step(const std::vector<opt_buffers> &buffers);

  Outcome set(const char *name, double value, const char *group = nullptr);
  double get(const char *name, const char *group = nullptr) const;

  std::vector<float> eval(const std::vector<float> &params) const;
  Array eval(const Array &params, size_t tensor = OPT_ALL_TENSORS) const;

  State state(size_t tensor = 0) const;

 private:
  std::unique_ptr<opt_optimizer, decltype(&opt_destroy)> opt_{nullptr, opt_destroy};
};

// Whether creation succeeds, and if not, why.
Outcome try_create(const std::string &rule, size_t n, const Options &options = {});
Outcome try_build(const Model &model, const Build &finish = opt_builder_build);

opt_buffers buffers(std::vector<float> &params, const std::vector<float> &grads);
opt_buffers buffers(Array &params, const Array &grads);

testing::AssertionResult same_bits(const State &a, const State &b);

}  // namespace optstep::test
