// What an optimizer is made from: groups, and an ordered list of tensors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.hpp"
#include "model/group.hpp"
#include "model/settings.hpp"
#include "model/tensor_spec.hpp"

namespace optstep {

inline constexpr std::size_t kAllTensors = std::numeric_limits<std::size_t>::max();

// A tensor as the caller describes it.
struct TensorRequest {
  std::string_view name;
  const char *group = nullptr;  // null for the last one added
  std::span<const std::size_t> shape;
  Format param_format = Format::f32;
  Format grad_format = Format::f32;
  std::int32_t layout = 0;  // 0 row-major, 1 column-major
  std::size_t max_sparse_rows = 0;
};

// Each addition is checked as it is made, and one that fails changes nothing.
class Model {
 public:
  static constexpr std::size_t kMaxNameBytes = 1024;
  static constexpr std::size_t kMaxRank = 8;

  static Group new_group(std::string_view name, const RuleInfo &rule,
                         std::span<const Choice> choices);
  void add_group(Group group);
  void add_tensor(const TensorRequest &request);

  // The rest keep their order. A group must be empty.
  void remove_tensors(std::span<const std::size_t> tensors);
  void remove_group(std::string_view name);

  // A tensor with another extent of its slowest dimension, checked as a new one is.
  [[nodiscard]] TensorSpec resized(std::size_t tensor, std::size_t rows) const;
  void replace_tensor(std::size_t tensor, TensorSpec resized) noexcept;

  // Puts groups of the same names and rules in place of its own. If it fails the model is spoilt.
  void replace_groups(std::vector<Group> groups);

  // A null group means every one that has the option. They change together or not at all.
  void set(const char *group, std::string_view name, double value);
  void set_schedule(const char *group, std::string_view name,
                    const Group::SharedSchedule &schedule);
  // With `steps_taken`, after any schedule. Fails where groups differ.
  [[nodiscard]] double get(const char *group, std::string_view name,
                           std::optional<std::uint64_t> steps_taken) const;

  // What only the whole description can show.
  void check_complete(const Settings &settings) const;
  // Fails if one of its rules refuses an option of the handle.
  void check_settings(const Settings &settings) const;

  [[nodiscard]] std::span<const Group> groups() const { return groups_; }
  [[nodiscard]] std::span<const TensorSpec> tensors() const { return tensors_; }
  [[nodiscard]] const Group &group_of(std::size_t tensor) const {
    return groups_[tensors_[tensor].group];
  }
  [[nodiscard]] std::size_t elements() const { return elements_; }

  [[nodiscard]] bool has_tensor(std::string_view name) const {
    return tensor_index_.contains(name);
  }

  // These fail for an unknown name or number.
  [[nodiscard]] std::size_t find_group(std::string_view name) const;
  [[nodiscard]] std::size_t find_tensor(std::string_view name) const;
  void check_tensor(std::size_t index) const;

 private:
  [[nodiscard]] std::size_t room() const {
    return TensorSpec::kMaxElements - std::min(elements_, TensorSpec::kMaxElements);
  }

  using Index = std::map<std::string, std::size_t, std::less<>>;

  std::vector<Group> groups_;
  std::vector<TensorSpec> tensors_;
  Index group_index_;
  Index tensor_index_;
  std::size_t elements_ = 0;
};

// Fails unless `text` is UTF-8 with no zero byte, as both a checkpoint and a C string need.
void check_text(std::string_view what, std::string_view text);

}  // namespace optstep
