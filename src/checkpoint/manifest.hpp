// All that a checkpoint holds but the elements of its arrays. docs/checkpoints.md specifies it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/safetensors.hpp"
#include "optimizer.hpp"

namespace optstep::checkpoint {

// Arrays of a tensor beside those of its state.
inline constexpr std::string_view kParams = "params";
inline constexpr std::string_view kAccumulated = "accumulated";

using Numbers = std::vector<std::pair<std::string, double>>;

struct ArrayRecord {
  std::string name;
  std::size_t tensor;
  Format format;
  std::size_t count;
  bool is_flat = false;      // otherwise it has the tensor's shape
  std::uint64_t offset = 0;  // from the end of the header
  std::uint64_t bases_offset = 0;
  std::uint64_t checksum = 0;

  [[nodiscard]] bool has_bases() const { return size_of(format) == 1; }
  [[nodiscard]] std::size_t bytes() const { return count * size_of(format); }
};

// The bytes of the bases of so many 8-bit elements.
constexpr std::size_t bases_bytes(std::size_t count) {
  return divide_up(count, kBlock) * sizeof(std::uint16_t);
}

struct TensorRecord {
  std::string name;
  std::size_t group;
  Shape shape;
  Numbers numbers;
  std::size_t first_array = 0;  // its stretch of Manifest::arrays
  std::size_t end_array = 0;
};

struct GroupRecord {
  std::string name;
  std::string rule;
  Numbers options;
  std::vector<std::string> reserved;  // options that are 0 and yet have their slots
  std::map<std::string, Group::SharedSchedule> schedules;
};

struct Manifest {
  Numbers options;
  bool averages = false;
  Counters counters;
  double accumulated_weight = 0;
  bool overflowed = false;
  Notes notes;
  std::vector<GroupRecord> groups;
  std::vector<TensorRecord> tensors;
  std::vector<ArrayRecord> arrays;
};

// Whether the option is about this machine and its memory, not the run, and so is left out.
bool stays_with_handle(const Option &option);

// Gives the arrays their offsets, and returns the bytes of data.
std::uint64_t lay_out(Manifest &manifest);

Header to_header(const Manifest &manifest);

// Checks the version, the header's checksum and the structure. Whether the values suit a rule is
// for whoever takes them.
Manifest from_header(Header header);

}  // namespace optstep::checkpoint
