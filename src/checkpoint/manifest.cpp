#include "checkpoint/manifest.hpp"

#include <algorithm>
#include <utility>

#include "base/hash.hpp"
#include "checkpoint/fields.hpp"
#include "checkpoint/keys.hpp"

namespace optstep::checkpoint {
namespace {

std::string with_numbers(std::string text, const Numbers &numbers) {
  for (const auto &[name, value] : numbers) add_field(text, name, value);
  return text;
}

std::string progress_text(const Manifest &manifest) {
  const Progress &progress = manifest.progress;
  std::string text;
  add_field(text, "step", progress.step);
  add_field(text, "grad_norm", progress.grad_norm);
  add_field(text, "skipped", progress.skipped);
  add_field(text, "loss_scale", progress.loss_scale.value);
  add_field(text, "good_steps", progress.loss_scale.good_steps);
  add_field(text, "averages", manifest.averages);
  add_field(text, "has_state", manifest.has_state);
  add_field(text, "accumulated_weight", progress.accumulator.weight);
  add_field(text, "overflowed", progress.accumulator.overflowed);
  return text;
}

std::string schedule_text(const Schedule &schedule) {
  std::string text = concatenate("start=", schedule.start());
  for (const Segment &s : schedule.segments()) {
    text += concatenate(";curve=", name_of(s.curve));
    for_each_field(s,
                   [&](std::string_view name, const auto &value) { add_field(text, name, value); });
  }
  return text;
}

std::string_view dtype_of(Format format) { return kDtypes.at(static_cast<std::size_t>(format)); }

// Adds the arrays to the header, and their checksums to their owner's text.
void add_arrays(Header &header, std::string &text, const Manifest &manifest,
                const StateRecord &state, std::string_view owner) {
  for (std::size_t i = state.first_array; i < state.end_array; ++i) {
    const ArrayRecord &array = manifest.arrays[i];
    const std::string ending = key_ending(array.owned_by, owner);
    add_field(text, concatenate(kChecksumField, array.name), hexadecimal(array.checksum));
    header.entries.push_back(
        {array.name + ending, std::string(dtype_of(array.format)),
         array.own_shape ? *array.own_shape : manifest.tensors[array.owner].shape, array.offset,
         array.offset + array.bytes()});
    if (!array.has_bases()) continue;
    header.entries.push_back({concatenate(array.name, kBasesSuffix, ending),
                              std::string(kBasesDtype),
                              {divide_up(array.count, kBlock)},
                              array.bases_offset,
                              array.bases_offset + bases_bytes(array.count)});
  }
}

void add_group(Header &header, const Manifest &manifest, std::size_t id) {
  const GroupRecord &group = manifest.groups[id];
  std::string text = concatenate("id=", id, " rule=", group.rule);
  const char *lead = " reserved=";
  for (const std::string &option : group.reserved) text += std::exchange(lead, ",") + option;
  text = with_numbers(std::move(text), group.options);
  for (const auto &[name, value] : group.state.numbers)
    add_field(text, concatenate(kGroupNumberField, name), value);
  add_arrays(header, text, manifest, group.state, group.name);
  header.metadata.emplace_back(concatenate(kGroupKey, group.name), std::move(text));
  for (const auto &[option, schedule] : group.schedules) {
    header.metadata.emplace_back(concatenate(kScheduleKey, option, "/", group.name),
                                 schedule_text(*schedule));
  }
}

void add_tensor(Header &header, const Manifest &manifest, std::size_t id) {
  const TensorRecord &tensor = manifest.tensors[id];
  const auto [count, rows, columns, is_column_major] = tensor.matrices.value();
  std::string text = concatenate(
      "id=", id, " group=", tensor.group, " shape=", join(tensor.shape),
      " column_major=", tensor.is_column_major, " param_type=", dtype_of(tensor.param_format),
      " grad_type=", dtype_of(tensor.grad_format), " max_sparse_rows=", tensor.max_sparse_rows,
      " matrices=", count, ",", rows, ",", columns, is_column_major ? ",1" : "");
  if (tensor.accumulated_rows) add_field(text, "accumulated_rows", join(*tensor.accumulated_rows));
  text = with_numbers(std::move(text), tensor.state.numbers);
  add_arrays(header, text, manifest, tensor.state, tensor.name);
  header.metadata.emplace_back(concatenate(kTensorKey, tensor.name), std::move(text));
}

}  // namespace

// A sum, since a tool that rewrites the file may put the header in another order.
std::string checksum_of(const Header &header) {
  std::uint64_t sum = 0;
  const auto add = [&](std::string_view key, std::string_view value) {
    sum += XXH3_64bits_withSeed(value.data(), value.size(), XXH3_64bits(key.data(), key.size()));
  };
  for (const auto &[key, value] : header.metadata) {
    if (key.starts_with(kPrefix) && key != kChecksumKey) add(key, value);
  }
  for (const Entry &entry : header.entries) add(entry.key, entry.dtype + ' ' + join(entry.shape));
  return hexadecimal(sum);
}

std::optional<double> find_number(const Numbers &numbers, std::string_view name) {
  const auto found = std::ranges::find(numbers, name, &Numbers::value_type::first);
  return found == numbers.end() ? std::nullopt : std::optional(found->second);
}

std::string Manifest::owner_of(const ArrayRecord &array) const {
  if (array.owned_by == Owner::group)
    return concatenate("group ", Quoted{groups[array.owner].name});
  return concatenate("tensor ", Quoted{tensors[array.owner].name});
}

std::uint64_t lay_out(Manifest &manifest) {
  std::uint64_t next = 0;
  // Widest first, so that every array is aligned and there are no gaps.
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (ArrayRecord &array : manifest.arrays) {
      if (size_of(array.format) == width) array.offset = std::exchange(next, next + array.bytes());
    }
    if (width != sizeof(std::uint16_t)) continue;
    for (ArrayRecord &array : manifest.arrays) {
      if (array.has_bases())
        array.bases_offset = std::exchange(next, next + bases_bytes(array.count));
    }
  }
  return next;
}

Header to_header(const Manifest &manifest) {
  Header header;
  header.entries.reserve(manifest.arrays.size());
  auto &metadata = header.metadata;
  metadata.emplace_back(kVersionKey, std::to_string(kVersion));
  metadata.emplace_back(kOptionsKey, with_numbers("", manifest.options));
  metadata.emplace_back(kProgressKey, progress_text(manifest));
  for (const auto &[key, value] : manifest.notes) {
    metadata.emplace_back(concatenate(kNoteKey, key), value);
  }
  for (std::size_t id = 0; id < manifest.groups.size(); ++id) add_group(header, manifest, id);
  for (std::size_t id = 0; id < manifest.tensors.size(); ++id) add_tensor(header, manifest, id);
  metadata.emplace_back(kChecksumKey, checksum_of(header));
  return header;
}

}  // namespace optstep::checkpoint
