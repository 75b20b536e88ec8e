#include "rules/formats.hpp"

namespace optstep::test {

std::string Format::name() const {
  return std::string(name_of(param_type)) + " parameters, " + name_of(grad_type) + " gradients, " +
         "state_bits " + std::to_string(state_bits) + (master_weights ? ", master weights" : "");
}

Model Format::model(const std::string &rule, Options options,
                    const std::vector<std::vector<size_t>> &shapes) const {
  if (state_bits != 32) options.push_back({"state_bits", static_cast<double>(state_bits)});
  if (master_weights) options.push_back({"master_weights", 1});
  Group group{"group", rule, options};
  for (const std::vector<size_t> &shape : shapes) {
    group.tensors.push_back({std::to_string(group.tensors.size()), shape, param_type, grad_type});
  }
  return {{group}};
}

bool narrows(const std::string &rule, const Options &options) {
  return try_build(Format{OPT_F32, OPT_F32, 16}.model(rule, options, {{2, 2}})).status == OPT_OK;
}

std::vector<Format> all_formats(const std::string &rule, const Options &options) {
  std::vector<Format> formats = {{OPT_F64, OPT_F64}};
  for (const int bits : narrows(rule, options) ? std::vector{32, 16, 8} : std::vector{32}) {
    for (const opt_type params : {OPT_F32, OPT_BF16, OPT_F16}) {
      for (const opt_type grads : {OPT_F32, OPT_BF16, OPT_F16}) {
        formats.push_back({params, grads, bits});
      }
      if (params != OPT_F32) formats.push_back({params, params, bits, true});
    }
  }
  return formats;
}

}  // namespace optstep::test
