#include "checkpoint/describe.hpp"

#include <algorithm>
#include <utility>

#include "checkpoint/fields.hpp"
#include "checkpoint/rebuild.hpp"
#include "rules/registry.hpp"

namespace optstep::checkpoint {
namespace {

Model with_manifest(Model model, const Manifest &manifest) {
  for (const GroupRecord &group : manifest.groups) {
    if (std::ranges::count(all_rules(), group.rule, &RuleInfo::name) == 0)
      fail_newer("rule", group.rule);
    model.add_group(group_of(group, find_rule(group.rule), nullptr));
  }
  for (const TensorRecord &tensor : manifest.tensors) {
    Shape shape = tensor.shape;
    if (tensor.is_column_major) std::ranges::reverse(shape);
    model.add_tensor({tensor.name, manifest.groups[tensor.group].name.c_str(), shape,
                      tensor.param_format, tensor.grad_format, tensor.is_column_major ? 1 : 0,
                      tensor.max_sparse_rows});
  }
  return model;
}

}  // namespace

void add_described(Model &model, const Source &source) {
  const Manifest manifest = parse_manifest(read_header(source));
  Model alone = blaming_the_file([&] { return with_manifest({}, manifest); });
  model = model.groups().empty() ? std::move(alone) : with_manifest(model, manifest);
}

}  // namespace optstep::checkpoint
