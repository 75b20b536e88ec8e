// All that a checkpoint holds but the elements of its arrays. docs/checkpoints.md specifies it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/safetensors.hpp"
#include "model/group.hpp"
#include "model/notes.hpp"
#include "step/progress.hpp"

namespace optstep::checkpoint {

// Arrays of a tensor beside those of its state.
inline constexpr std::string_view kParamsName = "params";
inline constexpr std::string_view kAccumulatedName = "accumulated";

using Shape = std::vector<std::size_t>;
using Numbers = std::vector<std::pair<std::string, double>>;

std::optional<double> find_number(const Numbers &numbers, std::string_view name);

struct ArrayRecord {
  std::string name;
  std::size_t owner;            // a place among the tensors, or among the groups
  std::string_view owner_name;  // points into the manifest, or the model that is being saved
  Owner owned_by = Owner::tensor;
  Format format;
  std::size_t count;
  std::uint64_t offset = 0;  // from the end of the header
  std::uint64_t bases_offset = 0;
  std::uint64_t checksum = 0;

  [[nodiscard]] bool has_bases() const { return size_of(format) == 1; }
  [[nodiscard]] std::size_t bytes() const { return count * size_of(format); }
  // For messages.
  [[nodiscard]] std::string in_words() const {
    return concatenate(Quoted{name}, owned_by == Owner::group ? " of group " : " of tensor ",
                       Quoted{owner_name});
  }
};

struct StateRecord {
  Numbers numbers;
  std::size_t first_array = 0;  // its range of Manifest::arrays
  std::size_t end_array = 0;
};

struct TensorRecord {
  std::string name;
  std::size_t group;
  Shape shape;
  bool is_column_major = false;
  Format param_format = Format::f32;
  Format grad_format = Format::f32;
  std::size_t max_sparse_rows = 0;
  std::optional<Matrices> matrices;  // as its scheme read it, if the file says
  std::optional<std::vector<std::size_t>> accumulated_rows;  // if only some hold a mean
  StateRecord state;
};

struct GroupRecord {
  std::string name;
  std::string rule;
  Numbers options;
  std::vector<std::string> reserved;  // options that are 0 and yet have their slots
  std::map<std::string, Group::SharedSchedule> schedules;
  StateRecord state;
  std::size_t size = 0;  // its tensors
};

struct Manifest {
  Numbers options;
  bool averages = false;
  bool has_state = true;  // otherwise it is of a handle alone, and its tensors are only described
  Progress progress;      // which tensors have an accumulated gradient is told by their arrays
  Notes notes;
  std::vector<GroupRecord> groups;
  std::vector<TensorRecord> tensors;
  std::vector<ArrayRecord> arrays;
};

// Checks the version, the header's checksum and the structure. Whether the values suit a rule is
// for whoever takes them.
Manifest parse_manifest(Header header);

}  // namespace optstep::checkpoint
