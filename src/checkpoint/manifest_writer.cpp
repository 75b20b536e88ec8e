#include "checkpoint/manifest_writer.hpp"

#include <string>
#include <utility>

#include "checkpoint/fields.hpp"
#include "checkpoint/keys.hpp"

namespace optstep::checkpoint {
namespace {

std::string_view dtype_of(Format format) { return kDtypes.at(std::to_underlying(format)); }

void add_options(std::string &text, OptionTable table, const OptionValues &values) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].saved != Saved::never) add_field(text, table[i].name, values[i]);
  }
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

class ManifestWriter {
 public:
  ManifestWriter(const Optimizer &optimizer, const Snapshot &snapshot, const Sink &sink)
      : optimizer_(optimizer), model_(optimizer.model()), snapshot_(snapshot), header_(sink) {}

  std::uint64_t write() && {
    add(kVersionKey, std::to_string(kVersion));
    add_options(text_, Settings::options, optimizer_.settings().values());
    add(kOptionsKey, text_);
    add_progress();
    for (const auto &[key, value] : optimizer_.notes()) add_note(concatenate(kNoteKey, key), value);
    for (std::size_t id = 0; id < model_.groups().size(); ++id) add_group(id);
    for (std::size_t id = 0; id < model_.tensors().size(); ++id) add_tensor(id);
    for_each_entry([&](const Entry &entry) { checksum_ += checksum_term(entry); });
    header_.add_plain_metadata(kChecksumKey, hexadecimal(checksum_));
    for_each_entry([&](const Entry &entry) { header_.add(entry); });
    return header_.finish();
  }

 private:
  void add(std::string_view key, std::string_view fields) {
    header_.add_plain_metadata(key, fields);
    checksum_ += checksum_term(key, fields);
  }

  void add_note(std::string_view key, std::string_view value) {
    header_.add_metadata(key, value);
    checksum_ += checksum_term(key, value);
  }

  void add_progress() {
    const Progress &progress = optimizer_.progress();
    text_.clear();
    add_field(text_, "step", progress.step);
    add_field(text_, "grad_norm", progress.grad_norm);
    add_field(text_, "skipped", progress.skipped);
    add_field(text_, "loss_scale", progress.loss_scale.value);
    add_field(text_, "good_steps", progress.loss_scale.good_steps);
    add_field(text_, "averages", optimizer_.settings().averages());
    add_field(text_, "has_state", snapshot_.has_state);
    add_field(text_, "accumulated_weight", progress.accumulator.weight);
    add_field(text_, "overflowed", progress.accumulator.overflowed);
    add(kProgressKey, text_);
  }

  void add_group(std::size_t id) {
    const Group &group = model_.groups()[id];
    const OptionTable table = group.rule().options;
    text_ = concatenate("id=", id, " rule=", group.rule().name);
    const char *lead = " reserved=";
    for (std::size_t i = 0; i < table.size(); ++i) {
      if (group.values()[i] == 0 && group.has_slots_that_need(table[i].name))
        text_ += concatenate(std::exchange(lead, ","), table[i].name);
    }
    add_options(text_, table, group.values());
    if (snapshot_.has_state)
      add_state(Owner::group, id, layout_of(group), optimizer_.store().group_state(id));
    add(concatenate(kGroupKey, group.name()), text_);
    for (std::size_t i = 0; i < table.size(); ++i) {
      if (const Group::SharedSchedule &schedule = group.schedule(i))
        add(concatenate(kScheduleKey, table[i].name, "/", group.name()), schedule_text(*schedule));
    }
  }

  void add_tensor(std::size_t id) {
    const TensorSpec &spec = model_.tensors()[id];
    const auto [count, rows, columns, is_column_major] = spec.plan.matrices;
    text_.clear();
    add_field(text_, "id", id);
    add_field(text_, "group", spec.group);
    add_field(text_, "shape", join(spec.shape));
    add_field(text_, "column_major", spec.is_column_major);
    add_field(text_, "param_type", dtype_of(spec.param_format));
    add_field(text_, "grad_type", dtype_of(spec.grad_format));
    add_field(text_, "max_sparse_rows", spec.max_sparse_rows);
    add_field(text_, "matrices",
              concatenate(count, ",", rows, ",", columns, is_column_major ? ",1" : ""));
    if (snapshot_.has_state) {
      add_accumulated_rows(id);
      layout_ = optimizer_.store().layout(model_, id, std::move(layout_));
      add_state(Owner::tensor, id, layout_, optimizer_.store().tensors()[id].state());
    }
    add(concatenate(kTensorKey, spec.name), text_);
  }

  void add_accumulated_rows(std::size_t tensor) {
    const Accumulator &accumulator = optimizer_.progress().accumulator;
    const RowSet *rows = accumulator.rows_of(tensor, optimizer_.store().tensors()[tensor]);
    if (rows == nullptr || !accumulator.has(tensor)) return;
    std::vector<std::size_t> list;
    rows->for_each([&](std::size_t row) { list.push_back(row); });
    add_field(text_, "accumulated_rows", join(list));
  }

  // The numbers of a group or a tensor, and the checksums of its arrays.
  void add_state(Owner owned_by, std::size_t owner, const Layout &layout, const StateRef &state) {
    const std::string_view prefix = owned_by == Owner::group ? kGroupNumberField : "";
    for (const StateEntry &entry : layout) {
      if (entry.is_number() && !entry.is_internal())
        add_field(text_, concatenate(prefix, entry.name), state.numbers[entry.index]);
    }
    for (; next_array_ < snapshot_.arrays.size(); ++next_array_) {
      const ArrayRecord &array = snapshot_.arrays[next_array_];
      if (array.owned_by != owned_by || array.owner != owner) break;
      add_field(text_, concatenate(kChecksumField, array.name), hexadecimal(array.checksum));
    }
  }

  [[nodiscard]] std::string shape_text(const ArrayRecord &array, const Slot *slot) const {
    if (array.owned_by == Owner::group) return std::to_string(array.count);
    const TensorSpec &spec = model_.tensors()[array.owner];
    if (slot == nullptr || slot->is_streamed()) return join(spec.shape);
    return join(shape_of(*slot, spec, model_.group_of(array.owner)));
  }

  template <class Visit>
  void for_each_entry(const Visit &visit) const {
    for (std::size_t i = 0; i < snapshot_.arrays.size(); ++i) {
      const ArrayRecord &array = snapshot_.arrays[i];
      visit({key_of(array), dtype_of(array.format), shape_text(array, snapshot_.slots[i]),
             array.offset, array.offset + array.bytes()});
      if (!array.has_bases()) continue;
      visit({key_of(array, kBasesSuffix), kBasesDtype,
             std::to_string(divide_up(array.count, kBlock)), array.bases_offset,
             array.bases_offset + bases_bytes(array.count)});
    }
  }

  const Optimizer &optimizer_;
  const Model &model_;
  const Snapshot &snapshot_;
  HeaderWriter header_;
  std::uint64_t checksum_ = 0;
  std::size_t next_array_ = 0;  // the first whose checksum is yet to be written
  // Reused from tensor to tensor.
  std::string text_;
  Layout layout_;
};

}  // namespace

std::uint64_t write_manifest(const Optimizer &optimizer, const Snapshot &snapshot,
                             const Sink &sink) {
  return ManifestWriter(optimizer, snapshot, sink).write();
}

}  // namespace optstep::checkpoint
