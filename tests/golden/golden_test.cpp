// The library against values that other libraries produced; see make_golden.py.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "rules/per_rule.hpp"
#include "support/handle.hpp"

namespace optstep::test {
namespace {

using nlohmann::json;
using Values = std::vector<double>;

const json &golden() {
  static const json file = json::parse(std::ifstream(OPTSTEP_GOLDEN_FILE));
  return file;
}

// The names point into `object`.
Options to_options(const json &object) {
  Options options;
  for (const auto &[name, value] : object.get_ref<const json::object_t &>()) {
    options.push_back(
        {name.c_str(), value.is_boolean() ? (value.get<bool>() ? 1 : 0) : value.get<double>()});
  }
  return options;
}

Model to_model(const json &entry, opt_type type) {
  constexpr size_t kMostRows = 3;
  Group group{"group", entry.at("rule"), to_options(entry.at("options"))};
  for (const json &shape : entry.at("shapes")) {
    group.tensors.push_back({std::to_string(group.tensors.size()), shape, type, type, OPT_ROW_MAJOR,
                             entry.contains("sparse") ? kMostRows : 0});
  }
  return {{group}, entry.contains("handle") ? to_options(entry.at("handle")) : Options{}};
}

void check(const json &entry, opt_type type) {
  const Model model = to_model(entry, type);
  const Group &group = model.groups[0];
  Handle handle(model);
  const double lr = handle.get("lr");
  const Values first = golden().at("params");
  const Values factors = golden().at("lr_factors");
  Array params(type, first);
  for (size_t step = 0; step < factors.size(); ++step) {
    if (group.rule != "rprop") handle.set("lr", lr * factors[step]).or_throw();
    const Array grads(type, golden().at("grads").at(step).get<Values>());
    const std::vector<int64_t> rows = golden().at("sparse_rows").at(step);
    opt_buffers list = buffers(params, grads);
    if (entry.contains("sparse")) {
      list.rows = rows.data();
      list.row_count = rows.size();
      list.grad_count = rows.size() * group.tensors[0].shape[1];
    }
    ASSERT_OK(handle.step({list}));
  }

  const Values expected = entry.at("params");
  double distance = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    distance = std::max(distance, std::abs(expected[i] - first[i]));
  }
  // The file has 13 digits. A case's own tolerance is a share of the distance moved.
  const double rounding = type == OPT_F64 ? 1e-12 : entry.value("roundings", 16) * FLT_EPSILON;
  const double tolerance = rounding + entry.value("tolerance", 0.0) * distance;
  EXPECT_GT(distance, 0.01);
  EXPECT_TRUE(all_near(params.values(), expected, tolerance));
  if (entry.contains("eval")) {
    EXPECT_TRUE(all_near(handle.eval(params).values(), entry.at("eval"), tolerance));
  }
}

class Golden : public PerRule {};

TEST_P(Golden, ValuesAreReproduced) {
  int cases = 0;
  for (const json &entry : golden().at("cases")) {
    if (entry.at("rule") != rule()) continue;
    ++cases;
    for (const opt_type type : {OPT_F32, OPT_F64}) {
      SCOPED_TRACE(name_of(type) + entry.at("source").dump() + entry.at("options").dump());
      on_each_isa([&] { check(entry, type); });
    }
  }
  EXPECT_GT(cases, 0) << "make_golden.py has no case for this rule";
}

INSTANTIATE_PER_RULE(Golden);

}  // namespace
}  // namespace optstep::test
