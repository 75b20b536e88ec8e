#include "checkpoint/manifest.hpp"

#include <algorithm>
#include <array>
#include <cfloat>

#include "base/hash.hpp"
#include "checkpoint/fields.hpp"
#include "checkpoint/migration.hpp"
#include "platform/compiler.hpp"

namespace optstep::checkpoint {
namespace {

constexpr std::uint64_t kVersion = 1;

// Keys of the metadata. Those that end in a slash are followed by a name.
constexpr std::string_view kPrefix = "optstep.";
constexpr std::string_view kVersionKey = "optstep.version";
constexpr std::string_view kChecksumKey = "optstep.checksum";
constexpr std::string_view kOptionsKey = "optstep.options";
constexpr std::string_view kProgressKey = "optstep.progress";
constexpr std::string_view kNoteKey = "optstep.note/";
constexpr std::string_view kGroupKey = "optstep.group/";
constexpr std::string_view kScheduleKey = "optstep.schedule/";
constexpr std::string_view kTensorKey = "optstep.tensor/";

constexpr std::string_view kChecksumField = "checksum.";
constexpr std::string_view kBasesSuffix = ".bases";
constexpr std::string_view kBasesDtype = "U16";
// By Format.
constexpr std::array<std::string_view, 6> kDtypes{"F32", "F64", "BF16", "F16", "I8", "U8"};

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

// ---- Writing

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
  add_field(text, "accumulated_weight", progress.accumulator.weight);
  add_field(text, "overflowed", progress.accumulator.overflowed);
  return text;
}

std::string group_text(const GroupRecord &group, std::size_t id) {
  std::string text = concatenate("id=", id, " rule=", group.rule);
  const char *lead = " reserved=";
  for (const std::string &option : group.reserved) text += std::exchange(lead, ",") + option;
  return with_numbers(text, group.options);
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

void add_tensor(Header &header, const Manifest &manifest, std::size_t id) {
  const TensorRecord &tensor = manifest.tensors[id];
  std::string text =
      with_numbers(concatenate("id=", id, " group=", tensor.group, " shape=", join(tensor.shape)),
                   tensor.state.numbers);
  for (std::size_t i = tensor.state.first_array; i < tensor.state.end_array; ++i) {
    const ArrayRecord &array = manifest.arrays[i];
    add_field(text, concatenate(kChecksumField, array.name), hexadecimal(array.checksum));
    header.entries.push_back({concatenate(array.name, "/", tensor.name),
                              std::string(kDtypes.at(static_cast<std::size_t>(array.format))),
                              array.is_flat ? Shape{array.count} : tensor.shape, array.offset,
                              array.offset + array.bytes()});
    if (!array.has_bases()) continue;
    header.entries.push_back({concatenate(array.name, kBasesSuffix, "/", tensor.name),
                              std::string(kBasesDtype),
                              {divide_up(array.count, kBlock)},
                              array.bases_offset,
                              array.bases_offset + bases_bytes(array.count)});
  }
  header.metadata.emplace_back(concatenate(kTensorKey, tensor.name), std::move(text));
}

// ---- Reading

Numbers rest_as_numbers(const Fields &fields) {
  Numbers numbers;
  for (const auto &field : fields.rest()) {
    numbers.emplace_back(field.first, fields.parse<double>(field));
  }
  return numbers;
}

std::size_t count_elements(const Entry &entry) {
  std::size_t count = 1;
  for (const std::size_t extent : entry.shape) {
    count = size_product(count, extent);
    if (count > TensorSpec::kMaxElements) {
      fail_damaged(Quoted{entry.key}, " has too many elements");
    }
  }
  return count;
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

class ManifestParser {
 public:
  explicit ManifestParser(Header header) : header_(std::move(header)) {
    std::erase_if(header_.metadata,
                  [](const Item &item) { return !item.first.starts_with(kPrefix); });
    std::ranges::sort(header_.metadata, {}, &Item::first);
    std::ranges::sort(header_.entries, {}, &Entry::key);
  }

  Manifest parse() && {
    check_version();
    if (value_of(kChecksumKey) != checksum_of(header_))
      fail_damaged("its header fails its checksum");
    const auto repeated = std::ranges::adjacent_find(header_.metadata, {}, &Item::first);
    if (repeated != header_.metadata.end())
      fail_damaged(Quoted{repeated->first}, " is given twice");

    manifest_.options = rest_as_numbers({kOptionsKey, value_of(kOptionsKey)});
    parse_progress({kProgressKey, value_of(kProgressKey)});
    manifest_.groups.resize(items_under(kGroupKey).size());
    manifest_.tensors.reserve(items_under(kTensorKey).size());
    // In sorted order, groups come before the schedules and tensors that refer to them.
    for (const auto &[key, value] : header_.metadata) parse_item(key, value);
    if (entries_used_ != header_.entries.size()) {
      fail_damaged("it has ", header_.entries.size(), " arrays but describes ", entries_used_);
    }
    migrate_from_version1(manifest_);
    return std::move(manifest_);
  }

 private:
  using Item = std::pair<std::string, std::string>;

  [[nodiscard]] std::span<const Item> items_under(std::string_view prefix) const {
    const auto head = [&](const Item &item) {
      return std::string_view(item.first).substr(0, prefix.size());
    };
    const auto first = std::ranges::lower_bound(header_.metadata, prefix, {}, head);
    return {first, std::ranges::upper_bound(header_.metadata, prefix, {}, head)};
  }

  [[nodiscard]] std::string_view value_of(std::string_view key) const {
    const std::span<const Item> items = items_under(key);
    if (!items.empty() && items.front().first == key) return items.front().second;
    if (key != kVersionKey) fail_damaged("its metadata lacks ", key);
    fail(Status::corrupt, "not an optstep checkpoint: its metadata lacks ", key);
  }

  void check_version() const {
    const auto version =
        Fields(kVersionKey, "").parse<std::uint64_t>({"version", value_of(kVersionKey)});
    if (version == 0) fail_damaged("there is no format version 0");
    if (version <= kVersion) return;
    fail(Status::version, "the checkpoint has format version ", version,
         ", and this library reads up to ", kVersion, "; it needs a newer optstep");
  }

  void parse_item(std::string_view key, std::string_view value) {
    std::string_view name = key;
    const std::string_view kind = key.substr(0, take_until('/', name).size() + 1);
    if (kind == kTensorKey) {
      parse_tensor(name, {key, value});
    } else if (kind == kGroupKey) {
      parse_group(name, {key, value});
    } else if (kind == kNoteKey) {
      blaming_the_file([&] { manifest_.notes.set(name, value); });
    } else if (kind == kScheduleKey) {
      const std::string_view option = take_until('/', name);
      const auto group = group_ids_.find(name);
      if (group == group_ids_.end()) fail_damaged(Quoted{key}, " is of no group");
      manifest_.groups[group->second].schedules.emplace(option, parse_schedule(key, value));
    } else if (key != kVersionKey && key != kChecksumKey && key != kOptionsKey &&
               key != kProgressKey) {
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
    progress.accumulator.overflowed = fields.take_switch("overflowed");
    if (progress.accumulator.overflowed && progress.accumulator.weight == 0) {
      fields.fail_field("overflowed", "needs an accumulated gradient");
    }
    fields.finish();
  }

  void parse_group(std::string_view name, Fields fields) {
    const auto id = fields.take<std::size_t>("id");
    if (name.empty() || id >= manifest_.groups.size() || !manifest_.groups[id].name.empty()) {
      fields.fail_field("id", "does not number a named group of its own");
    }
    GroupRecord &group = manifest_.groups[id];
    group.name = name;
    group.rule = fields.take_text("rule");
    for (std::string_view list = fields.take_optional("reserved").value_or(""); !list.empty();) {
      if (group.reserved.size() == kMaxOptions) fields.fail_field("reserved", "is too long");
      group.reserved.emplace_back(take_until(',', list));
    }
    group.options = rest_as_numbers(fields);
    group_ids_.emplace(name, id);
  }

  void parse_tensor(std::string_view name, Fields fields) {
    fields.take<std::size_t>("id");  // for readers that go by position
    TensorRecord tensor{.name = std::string(name),
                        .group = fields.take<std::size_t>("group"),
                        .shape = fields.take_list("shape"),
                        .state = {.first_array = manifest_.arrays.size()}};
    if (tensor.group >= manifest_.groups.size()) fields.fail_field("group", "is no group's id");
    ++manifest_.groups[tensor.group].size;
    for (const auto &field : fields.rest()) {
      if (field.first.starts_with(kChecksumField)) {
        manifest_.arrays.push_back(parse_array(field.first.substr(kChecksumField.size()), tensor));
        manifest_.arrays.back().checksum = fields.parse<std::uint64_t>(field, 16);
      } else {
        tensor.state.numbers.emplace_back(field.first, fields.parse<double>(field));
      }
    }
    tensor.state.end_array = manifest_.arrays.size();
    manifest_.tensors.push_back(std::move(tensor));
  }

  ArrayRecord parse_array(std::string_view name, const TensorRecord &tensor) {
    // Or two arrays could share an entry, and a small file take long to read.
    if (name.find_first_of("/.") != std::string_view::npos) fail_newer("array", name);
    const Entry &entry = use_entry(concatenate(name, "/", tensor.name));
    const auto *dtype = std::ranges::find(kDtypes, entry.dtype);
    if (dtype == kDtypes.end()) fail_newer("dtype", entry.dtype);
    ArrayRecord array{.name = std::string(name),
                      .tensor = manifest_.tensors.size(),
                      .format = static_cast<Format>(dtype - kDtypes.begin()),
                      .count = count_elements(entry),
                      .is_flat = entry.shape != tensor.shape,
                      .offset = entry.begin};
    if (entry.end - entry.begin != array.bytes() || (array.is_flat && entry.shape.size() != 1)) {
      fail_damaged(Quoted{entry.key}, " has the wrong shape or length");
    }
    if (!array.has_bases()) return array;
    const Entry &bases = use_entry(concatenate(name, kBasesSuffix, "/", tensor.name));
    if (bases.dtype != kBasesDtype || bases.end - bases.begin != bases_bytes(array.count)) {
      fail_damaged(Quoted{bases.key}, " has the wrong dtype or length");
    }
    array.bases_offset = bases.begin;
    return array;
  }

  const Entry &use_entry(const std::string &key) {
    const auto found = std::ranges::lower_bound(header_.entries, key, {}, &Entry::key);
    if (found == header_.entries.end() || found->key != key) fail_damaged("it lacks ", Quoted{key});
    ++entries_used_;
    return *found;
  }

  Header header_;
  Manifest manifest_;
  std::map<std::string_view, std::size_t> group_ids_;
  std::size_t entries_used_ = 0;
};

}  // namespace

std::optional<double> find_number(const Numbers &numbers, std::string_view name) {
  const auto found = std::ranges::find(numbers, name, &Numbers::value_type::first);
  return found == numbers.end() ? std::nullopt : std::optional(found->second);
}

std::string Manifest::owner_of(const ArrayRecord &array) const {
  return concatenate("tensor ", Quoted{tensors[array.tensor].name});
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
  for (std::size_t id = 0; id < manifest.groups.size(); ++id) {
    const GroupRecord &group = manifest.groups[id];
    metadata.emplace_back(concatenate(kGroupKey, group.name), group_text(group, id));
    for (const auto &[option, schedule] : group.schedules) {
      metadata.emplace_back(concatenate(kScheduleKey, option, "/", group.name),
                            schedule_text(*schedule));
    }
  }
  for (std::size_t id = 0; id < manifest.tensors.size(); ++id) add_tensor(header, manifest, id);
  metadata.emplace_back(kChecksumKey, checksum_of(header));
  return header;
}

Manifest from_header(Header header) { return ManifestParser(std::move(header)).parse(); }

}  // namespace optstep::checkpoint
