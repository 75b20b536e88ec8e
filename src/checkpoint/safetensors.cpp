#include "checkpoint/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bitset>
#include <cstring>
#include <nlohmann/json.hpp>

#include "checkpoint/fields.hpp"
#include "model/model.hpp"

namespace optstep::checkpoint {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxArrayRank = Model::kMaxRank + 1;  // state may repeat a tensor's shape
constexpr std::size_t kBufferBytes = std::size_t{256} << 10U;
constexpr std::string_view kMetadata = "__metadata__";

std::string quote(std::string_view text) { return Json(text).dump(); }

// Takes the one structure that a header may have, three levels deep, and stops at anything else.
// A tree of the whole header would be many times its size, and allocates even to be destroyed.
class HeaderParser final : public Json::json_sax_t {
 public:
  explicit HeaderParser(Header &header) : header_(header) {}

  bool start_object(std::size_t /*size*/) override {
    if (place_ == Place::outside) return move_to(Place::top);
    if (place_ != Place::top) return false;
    if (key_ == kMetadata) return !std::exchange(has_metadata_, true) && move_to(Place::metadata);
    header_.entries.push_back({.key = keep(key_)});
    seen_.reset();
    return move_to(Place::entry);
  }

  bool end_object() override {
    return (place_ != Place::entry || seen_.all()) && move_to(Place::top);
  }

  bool key(std::string &key) override {
    key_ = key;
    return true;
  }

  bool string(std::string &value) override {
    if (place_ == Place::metadata) {
      header_.metadata.emplace_back(keep(key_), keep(value));
      return true;
    }
    if (!begins_field(0, "dtype")) return false;
    header_.entries.back().dtype = keep(value);
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    list_.clear();
    return (begins_field(1, "shape") || begins_field(2, "data_offsets")) && move_to(Place::list);
  }

  bool number_unsigned(std::uint64_t value) override {
    list_.push_back(value);
    return place_ == Place::list && list_.size() <= kMaxArrayRank;
  }

  bool end_array() override {
    Entry &entry = header_.entries.back();
    if (key_ == "shape") {
      entry.shape = keep(join(list_));
    } else if (list_.size() == 2 && list_[0] <= list_[1]) {
      entry.begin = list_[0];
      entry.end = list_[1];
    } else {
      return false;
    }
    return move_to(Place::entry);
  }

  bool null() override { return false; }
  bool boolean(bool /*value*/) override { return false; }
  bool number_integer(std::int64_t /*value*/) override { return false; }
  bool number_float(double /*value*/, const std::string & /*text*/) override { return false; }
  bool binary(Json::binary_t & /*value*/) override { return false; }

  bool parse_error(std::size_t position, const std::string & /*token*/,
                   const Json::exception & /*error*/) override {
    fail_damaged("its header is not valid JSON at byte ", position);
  }

  [[nodiscard]] const std::string &last_key() const { return key_; }

 private:
  enum class Place { outside, top, metadata, entry, list };

  // A string is never longer than its JSON, so it can overwrite the text that has been parsed.
  std::string_view keep(std::string_view text) {
    char *place = header_.strings.data() + std::exchange(kept_, kept_ + text.size());
    std::ranges::copy(text, place);
    return {place, text.size()};
  }

  bool move_to(Place place) {
    place_ = place;
    return true;
  }

  bool begins_field(std::size_t field, std::string_view name) {
    if (place_ != Place::entry || key_ != name || seen_[field]) return false;
    seen_.set(field);
    return true;
  }

  Header &header_;
  std::size_t kept_ = 0;
  Place place_ = Place::outside;
  bool has_metadata_ = false;
  std::string key_;
  std::bitset<3> seen_;  // the fields of the current entry
  std::vector<std::uint64_t> list_;
};

template <class... Parts>
[[noreturn]] void fail_truncated(const Source &source, const Parts &...parts) {
  fail(Status::corrupt, "the checkpoint is truncated: it has ", source.size, " bytes, ", parts...);
}

std::uint64_t read_length(const Source &source) {
  std::array<char, kLengthBytes + 1> start{};
  if (source.size < start.size()) fail_truncated(source, "too few for a header");
  source.read(0, std::as_writable_bytes(std::span(start)));
  if (start.back() != '{') {
    fail(Status::corrupt, "not an optstep checkpoint: it does not begin as safetensors files do");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), kLengthBytes);
  if (length > kMaxHeaderBytes) {
    fail_damaged("its header claims ", length, " bytes, and the limit is ", kMaxHeaderBytes);
  }
  if (length > source.size - kLengthBytes) fail_truncated(source, "and a header of ", length);
  return length;
}

void check_coverage(const Header &header, const Source &source) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> extents;
  extents.reserve(header.entries.size());
  for (const Entry &entry : header.entries) extents.emplace_back(entry.begin, entry.end);
  std::ranges::sort(extents);
  std::uint64_t covered = 0;
  for (const auto &[begin, end] : extents) {
    if (begin != covered) fail_damaged("its data has a gap or an overlap at offset ", covered);
    covered = end;
  }
  const std::uint64_t present = source.size - header.bytes;
  if (covered > present) fail_truncated(source, covered - present, " too few");
  if (covered < present) fail_damaged(present - covered, " bytes follow its data");
}

}  // namespace

Header read_header(const Source &source) {
  Header header{.strings = std::vector<char>(read_length(source))};
  header.bytes = kLengthBytes + header.strings.size();
  source.read(kLengthBytes, std::as_writable_bytes(std::span(header.strings)));
  const std::string_view text(header.strings.data(), header.strings.size());
  // The parser would take it for the end.
  if (text.contains('\0')) fail_damaged("its header holds a zero byte");
  HeaderParser parser(header);
  if (!Json::sax_parse(text, &parser)) {
    fail_damaged("its header departs from safetensors at ", Quoted{parser.last_key()});
  }
  check_coverage(header, source);
  return header;
}

template <class... Parts>
void HeaderWriter::write(const Parts &...parts) {
  (append(buffer_, parts), ...);
  if (buffer_.size() >= kBufferBytes) flush();
}

HeaderWriter::HeaderWriter(const Sink &sink) : sink_(sink) { write("{\"", kMetadata, "\":{"); }

void HeaderWriter::add_metadata(std::string_view key, std::string_view value) {
  write(std::exchange(comma_, ","), quote(key), ":", quote(value));
}

void HeaderWriter::add_plain_metadata(std::string_view key, std::string_view value) {
  write(std::exchange(comma_, ","), quote(key), ":\"", value, "\"");
}

void HeaderWriter::add(const Entry &entry) {
  end_metadata();
  write(",", quote(entry.key), R"(:{"dtype":")", entry.dtype, R"(","shape":[)", entry.shape,
        R"(],"data_offsets":[)", entry.begin, ",", entry.end, "]}");
}

std::uint64_t HeaderWriter::finish() {
  end_metadata();
  write("}");
  while ((offset_ + buffer_.size()) % kLengthBytes != 0) buffer_ += ' ';
  flush();
  const std::uint64_t length = offset_ - kLengthBytes;
  sink_(0, std::as_bytes(std::span(&length, 1)));
  return offset_;
}

void HeaderWriter::end_metadata() {
  if (std::exchange(is_in_metadata_, false)) write("}");
}

void HeaderWriter::flush() {
  if (offset_ + buffer_.size() > kLengthBytes + kMaxHeaderBytes) {
    fail(Status::unsupported, "the names and notes need a header above the limit of ",
         kMaxHeaderBytes, " bytes");
  }
  sink_(offset_, std::as_bytes(std::span(buffer_)));
  offset_ += buffer_.size();
  buffer_.clear();
}

}  // namespace optstep::checkpoint
