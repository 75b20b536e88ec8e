#include "checkpoint/manifest.hpp"

#include <algorithm>
#include <cfloat>
#include <functional>
#include <utility>

#include "checkpoint/fields.hpp"
#include "checkpoint/keys.hpp"
#include "checkpoint/migration.hpp"
#include "platform/compiler.hpp"

namespace optstep::checkpoint {
namespace {

Numbers rest_as_numbers(const Fields &fields) {
  Numbers numbers;
  for (const auto &field : fields.rest()) {
    numbers.emplace_back(field.first, fields.parse<double>(field));
  }
  return numbers;
}

std::size_t count_elements(const Entry &entry) {
  std::size_t count = 1;
  for (std::string_view shape = entry.shape; !shape.empty();) {
    const auto extent = from_text<std::size_t>(take_until(',', shape));
    count = size_product(count, extent.value_or(SIZE_MAX));
    if (count > TensorSpec::kMaxElements) fail_damaged(Quoted{entry.key}, " has too many elements");
  }
  return count;
}

Format format_named(std::string_view dtype) {
  const auto *found = std::ranges::find(kDtypes, dtype);
  if (found == kDtypes.end()) fail_newer("dtype", dtype);
  return static_cast<Format>(found - kDtypes.begin());
}

Group::SharedSchedule parse_schedule(std::string_view key, std::string_view text) {
  Fields head(key, take_until(';', text));
  const auto start = head.take<std::int64_t>("start");
  head.finish();
  try {
    std::vector<Segment> segments;
    while (!text.empty()) {
      Fields fields(key, take_until(';', text));
      Segment &segment = segments.emplace_back(Segment{find_curve(fields.take_text("curve"))});
      for_each_field(
          segment, [&]<class T>(std::string_view name, T &value) { value = fields.take<T>(name); });
      fields.finish();
    }
    return std::make_shared<const Schedule>(segments, start);
  } catch (const Error &error) {
    if (error.status() == Status::name) fail_newer("curve in", key);
    if (error.status() == Status::value) fail_damaged(Quoted{key}, ": ", error.what());
    throw;
  }
}

void check_checksum(const Header &header, std::string_view expected) {
  std::uint64_t sum = 0;
  for (const auto &[key, value] : header.metadata) {
    if (key != kChecksumKey) sum += checksum_term(key, value);
  }
  for (const Entry &entry : header.entries) sum += checksum_term(entry);
  if (hexadecimal(sum) != expected) fail_damaged("its header fails its checksum");
}

void check_keys_differ(std::span<const Header::Item> metadata) {
  // Keys have long prefixes in common, so they sort faster by their hashes.
  std::vector<std::pair<std::size_t, std::string_view>> keys;
  keys.reserve(metadata.size());
  for (const auto &[key, value] : metadata)
    keys.emplace_back(std::hash<std::string_view>()(key), key);
  std::ranges::sort(keys);
  const auto repeated = std::ranges::adjacent_find(keys);
  if (repeated != keys.end()) fail_damaged(Quoted{repeated->second}, " is given twice");
}

// Hands out each entry once. Our own files list them in the order in which they are asked for, so
// only one that a tool has rewritten needs an index.
class UnusedEntries {
 public:
  explicit UnusedEntries(std::span<const Entry> entries)
      : in_order_(entries), left_(entries.size()) {}

  const Entry &take(std::string_view key) {
    --left_;
    if (!in_order_.empty() && in_order_.front().key == key)
      return std::exchange(in_order_, in_order_.subspan(1)).front();
    for (const Entry &entry : std::exchange(in_order_, {})) by_key_.emplace(entry.key, &entry);
    const auto found = by_key_.extract(key);
    if (!found) fail_damaged("it lacks ", Quoted{key});
    return *found.mapped();
  }

  [[nodiscard]] std::size_t size() const { return left_; }

 private:
  std::span<const Entry> in_order_;
  std::map<std::string_view, const Entry *> by_key_;
  std::size_t left_;
};

// Gives the name to the record that the field `id` numbers, and returns that number.
template <class Record>
std::size_t claim(std::vector<Record> &records, std::string_view name, Fields &fields) {
  const auto id = fields.take<std::size_t>("id");
  if (name.empty() || id >= records.size() || !records[id].name.empty())
    fields.fail_field("id", "does not number a named record of its own");
  records[id].name = name;
  return id;
}

class ManifestParser {
 public:
  explicit ManifestParser(Header header) : header_(std::move(header)), unused_(header_.entries) {
    std::erase_if(header_.metadata,
                  [](const Header::Item &item) { return !item.first.starts_with(kPrefix); });
  }

  Manifest parse() && {
    check_version();
    check_checksum(header_, value_of(kChecksumKey));
    check_keys_differ(header_.metadata);

    manifest_.options = rest_as_numbers({kOptionsKey, value_of(kOptionsKey)});
    parse_progress({kProgressKey, value_of(kProgressKey)});
    manifest_.groups.resize(count_under(kGroupKey));
    manifest_.tensors.resize(count_under(kTensorKey));
    manifest_.arrays.reserve(header_.entries.size());
    // Groups first, since schedules and tensors refer to them.
    for (const auto &[key, value] : header_.metadata) {
      if (key.starts_with(kGroupKey)) parse_group(key.substr(kGroupKey.size()), {key, value});
    }
    for (const auto &[key, value] : header_.metadata) parse_item(key, value);
    if (unused_.size() != 0)
      fail_damaged("it does not describe ", unused_.size(), " of its arrays");
    if (version_ == 1) migrate_from_version1(manifest_);
    return std::move(manifest_);
  }

 private:
  [[nodiscard]] std::size_t count_under(std::string_view prefix) const {
    return std::ranges::count_if(
        header_.metadata, [&](const Header::Item &item) { return item.first.starts_with(prefix); });
  }

  [[nodiscard]] std::string_view value_of(std::string_view key) const {
    const auto found = std::ranges::find(header_.metadata, key, &Header::Item::first);
    if (found != header_.metadata.end()) return found->second;
    if (key != kVersionKey) fail_damaged("its metadata lacks ", key);
    fail(Status::corrupt, "not an optstep checkpoint: its metadata lacks ", key);
  }

  void check_version() {
    const std::string_view text = value_of(kVersionKey);
    version_ = from_text<std::uint64_t>(text).value_or(0);
    if (version_ == 0) fail_damaged("there is no format version ", Quoted{text});
    if (version_ <= kVersion) return;
    fail(Status::version, "the checkpoint has format version ", version_,
         ", and this library reads up to ", kVersion, "; it needs a newer optstep");
  }

  void parse_item(std::string_view key, std::string_view value) {
    std::string_view name = key;
    const std::string_view kind = key.substr(0, take_until('/', name).size() + 1);
    if (kind == kTensorKey) {
      parse_tensor(name, {key, value});
    } else if (kind == kNoteKey) {
      blaming_the_file([&] { manifest_.notes.set(name, value); });
    } else if (kind == kScheduleKey) {
      const std::string_view option = take_until('/', name);
      const auto group = group_ids_.find(name);
      if (group == group_ids_.end()) fail_damaged(Quoted{key}, " is of no group");
      manifest_.groups[group->second].schedules.emplace(option, parse_schedule(key, value));
    } else if (kind != kGroupKey && key != kVersionKey && key != kChecksumKey &&
               key != kOptionsKey && key != kProgressKey) {
      fail_newer("key", key);
    }
  }

  void parse_progress(Fields fields) {
    // A step may follow opt_set_step(2^53), so the bound is only what schedules can subtract from.
    constexpr Range kSteps{.min = 0, .max = 0x1p62};
    constexpr Range kWeight{.min = FLT_MIN, .max = DBL_MAX / 2, .or_zero = true};
    const auto take = [&]<class T>(T &value, std::string_view name, const Range &range) {
      value = fields.take<T>(name);
      if (accepts(range, static_cast<double>(value), Precision::f32)) return;
      fields.fail_field(name, "must be " + describe(range));
    };
    Progress &progress = manifest_.progress;
    take(progress.step, "step", kSteps);
    take(progress.loss_scale.good_steps, "good_steps", kCount);
    take(progress.loss_scale.value, "loss_scale", Settings::kScale);
    take(progress.accumulator.weight, "accumulated_weight", kWeight);
    progress.grad_norm = fields.take<double>("grad_norm");
    if (progress.grad_norm < 0) fields.fail_field("grad_norm", "is negative");
    progress.skipped = fields.take_switch("skipped");
    manifest_.averages = fields.take_switch("averages");
    manifest_.has_state = version_ == 1 || fields.take_switch("has_state");
    progress.accumulator.overflowed = fields.take_switch("overflowed");
    if (progress.accumulator.overflowed && progress.accumulator.weight == 0) {
      fields.fail_field("overflowed", "needs an accumulated gradient");
    }
    fields.finish();
  }

  void parse_group(std::string_view name, Fields fields) {
    const std::size_t id = claim(manifest_.groups, name, fields);
    GroupRecord &group = manifest_.groups[id];
    group.rule = fields.take_text("rule");
    for (std::string_view list = fields.take_optional("reserved").value_or(""); !list.empty();) {
      if (group.reserved.size() == kMaxOptions) fields.fail_field("reserved", "is too long");
      group.reserved.emplace_back(take_until(',', list));
    }
    const ArrayRecord like{.owner = id, .owner_name = group.name, .owned_by = Owner::group};
    for (auto &[field, value] : parse_state(fields, like, group.state)) {
      if (field.starts_with(kGroupNumberField)) {
        group.state.numbers.emplace_back(field.substr(kGroupNumberField.size()), value);
      } else {
        group.options.emplace_back(std::move(field), value);
      }
    }
    group_ids_.emplace(name, id);
  }

  void parse_tensor(std::string_view name, Fields fields) {
    const std::size_t id = claim(manifest_.tensors, name, fields);
    TensorRecord &tensor = manifest_.tensors[id];
    tensor.group = fields.take<std::size_t>("group");
    if (tensor.group >= manifest_.groups.size()) fields.fail_field("group", "is no group's id");
    ++manifest_.groups[tensor.group].size;
    tensor.shape = fields.take_list("shape", Model::kMaxRank);
    if (version_ != 1) {
      tensor.is_column_major = fields.take_switch("column_major");
      tensor.param_format = format_named(fields.take_text("param_type"));
      tensor.grad_format = format_named(fields.take_text("grad_type"));
      tensor.max_sparse_rows = fields.take<std::size_t>("max_sparse_rows");
      const Shape matrices = fields.take_list("matrices", Model::kMaxRank);
      const bool is_column_major = matrices.size() == 4 && matrices[3] == 1;
      if (matrices.size() != 3 && !is_column_major)
        fields.fail_field("matrices", "is not three numbers");
      tensor.matrices = {matrices[0], matrices[1], matrices[2], is_column_major};
      if (fields.has("accumulated_rows"))
        tensor.accumulated_rows = fields.take_list("accumulated_rows", SIZE_MAX);
    }
    tensor.state.numbers =
        parse_state(fields, {.owner = id, .owner_name = tensor.name}, tensor.state);
  }

  // Takes the arrays that the remaining fields name, and returns the other fields. `like` says
  // whose the arrays are.
  Numbers parse_state(const Fields &fields, const ArrayRecord &like, StateRecord &state) {
    Numbers numbers;
    state.first_array = manifest_.arrays.size();
    for (const auto &field : fields.rest()) {
      if (!field.first.starts_with(kChecksumField)) {
        numbers.emplace_back(field.first, fields.parse<double>(field));
        continue;
      }
      ArrayRecord &array = manifest_.arrays.emplace_back(like);
      array.name = field.first.substr(kChecksumField.size());
      parse_array(array);
      array.checksum = fields.parse<std::uint64_t>(field, 16);
    }
    state.end_array = manifest_.arrays.size();
    return numbers;
  }

  void parse_array(ArrayRecord &array) {
    // These would make its key that of another array.
    if (array.name.find_first_of("/.") != std::string::npos) fail_newer("array", array.name);
    const Entry &entry = unused_.take(key_of(array));
    array.format = format_named(entry.dtype);
    array.count = count_elements(entry);
    array.offset = entry.begin;
    if (entry.end - entry.begin != array.bytes())
      fail_damaged(Quoted{entry.key}, " has the wrong shape or length");
    if (!array.has_bases()) return;
    const Entry &bases = unused_.take(key_of(array, kBasesSuffix));
    if (bases.dtype != kBasesDtype || bases.end - bases.begin != bases_bytes(array.count)) {
      fail_damaged(Quoted{bases.key}, " has the wrong dtype or length");
    }
    array.bases_offset = bases.begin;
  }

  Header header_;
  UnusedEntries unused_;
  std::uint64_t version_ = 0;
  Manifest manifest_;
  std::map<std::string_view, std::size_t> group_ids_;
};

}  // namespace

std::optional<double> find_number(const Numbers &numbers, std::string_view name) {
  const auto found = std::ranges::find(numbers, name, &Numbers::value_type::first);
  return found == numbers.end() ? std::nullopt : std::optional(found->second);
}

Manifest parse_manifest(Header header) { return ManifestParser(std::move(header)).parse(); }

}  // namespace optstep::checkpoint
