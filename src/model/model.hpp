// What an optimizer is made from: groups, and an ordered list of tensors.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/format.hpp"
#include "model/group.hpp"
#include "model/settings.hpp"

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

struct TensorSpec {
  std::string name;
  std::size_t group;
  std::vector<std::size_t> shape;  // slowest dimension first, so reversed if column-major
  bool is_column_major;
  Format param_format;
  Format grad_format;
  std::size_t max_sparse_rows;
  std::size_t size;
};

// Each addition is checked as it is made, and one that fails changes nothing.
class Model {
 public:
  static constexpr std::size_t kMaxNameBytes = 1024;
  static constexpr std::size_t kMaxRank = 8;
  static constexpr std::size_t kMaxElements = std::size_t{1} << 48U;

  void add_group(std::string_view name, std::string_view rule, std::span<const Choice> choices);
  void add_tensor(const TensorRequest &request);

  // After groups were replaced by others of the same names and rules.
  void refit_groups();

  // What only the whole description can show.
  void check_complete(const Settings &settings) const;

  [[nodiscard]] std::span<const Group> groups() const { return groups_; }
  [[nodiscard]] std::span<Group> groups() { return groups_; }
  [[nodiscard]] std::span<const TensorSpec> tensors() const { return tensors_; }
  [[nodiscard]] std::size_t elements() const { return elements_; }

  // These fail for an unknown name or number.
  [[nodiscard]] std::size_t find_group(std::string_view name) const;
  [[nodiscard]] std::size_t find_tensor(std::string_view name) const;
  void check_tensor(std::size_t index) const;

 private:
  using Index = std::map<std::string, std::size_t, std::less<>>;

  std::vector<Group> groups_;
  std::vector<TensorSpec> tensors_;
  Index group_index_;
  Index tensor_index_;
  std::size_t elements_ = 0;
};

// Fails unless `text` is valid UTF-8, which is all that a checkpoint's header can hold.
void check_utf8(std::string_view what, std::string_view text);

}  // namespace optstep
