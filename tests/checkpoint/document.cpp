#include "checkpoint/document.hpp"

#define XXH_INLINE_ALL
#define XXH_FORCE_MEMORY_ACCESS 0  // the default breaks aliasing rules on Arm
#include <xxhash.h>

#include <cstdint>
#include <cstring>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <ranges>
#include <sstream>
#include <string_view>

namespace optstep::test {
namespace {

using Json = nlohmann::json;

uint64_t hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t sum_of_pieces(std::string_view data, size_t piece_bytes) {
  uint64_t sum = 0;
  for (size_t i = 0; i * piece_bytes < data.size(); ++i) {
    sum += hash(data.substr(i * piece_bytes, piece_bytes), i);
  }
  return sum;
}

size_t width_of(const std::string &dtype) {
  return dtype.ends_with("64") ? 8 : dtype.ends_with("32") ? 4 : dtype.ends_with("16") ? 2 : 1;
}

}  // namespace

std::string hexadecimal(uint64_t number) {
  std::ostringstream text;
  text << std::hex << std::setfill('0') << std::setw(16) << number;
  return text.str();
}

Document::Document(const std::string &bytes) {
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), sizeof length);
  Json header = Json::parse(bytes.substr(sizeof length, length));
  header["__metadata__"].get_to(metadata);
  header.erase("__metadata__");
  for (const auto &item : header.items()) {
    const Json &entry = item.value();
    const size_t begin = entry["data_offsets"][0];
    const size_t end = entry["data_offsets"][1];
    entries[item.key()] = {entry["dtype"], entry["shape"],
                           bytes.substr(sizeof length + length + begin, end - begin)};
  }
}

void Document::set_field(const std::string &key, const std::string &name,
                         const std::string &value) {
  std::string &text = metadata[key];
  const std::string lead = name + '=';
  size_t at = text.find(lead);
  while (at != std::string::npos && at != 0 && text[at - 1] != ' ' && text[at - 1] != ';') {
    at = text.find(lead, at + 1);
  }
  if (at == std::string::npos) {
    text.append(" ").append(lead).append(value);
  } else {
    at += lead.size();
    text.replace(at, text.find_first_of(" ;", at) - at, value);
  }
}

void Document::make_version1() {
  metadata["optstep.version"] = "1";
  for (auto &[key, text] : metadata) {
    for (const std::string name :
         {" has_state=", " state_bits=", " master_weights=", " column_major=", " param_type=",
          " grad_type=", " max_sparse_rows=", " matrices="}) {
      if (const size_t at = text.find(name); at != std::string::npos)
        text.erase(at, text.find(' ', at + 1) - at);
    }
  }
}

Document &Document::seal() {
  for (const auto &[key, entry] : entries) {
    const std::string array = key.substr(0, key.find('/'));
    const std::string rest = key.substr(array.size());
    if (array.ends_with(".bases")) continue;
    uint64_t sum = sum_of_pieces(entry.data, 4096 * width_of(entry.dtype));
    const auto bases = entries.find(std::string(array).append(".bases").append(rest));
    if (bases != entries.end()) sum += sum_of_pieces(bases->second.data, 32);
    set_field((array.ends_with(".group") ? "optstep.group" : "optstep.tensor") + rest,
              "checksum." + array.substr(0, array.find('.')), hexadecimal(sum));
  }

  uint64_t sum = 0;
  metadata.erase("optstep.checksum");
  for (const auto &[key, value] : metadata) {
    if (key.starts_with("optstep.")) sum += hash(value, hash(key, 0));
  }
  for (const auto &[key, entry] : entries) {
    const std::string list = Json(entry.shape).dump();
    sum += hash(entry.dtype + ' ' + list.substr(1, list.size() - 2), hash(key, 0));
  }
  metadata["optstep.checksum"] = hexadecimal(sum);
  return *this;
}

std::string Document::bytes() const {
  Json header{{"__metadata__", metadata}};
  std::string data;
  for (const auto &[name, entry] : entries | std::views::reverse) {
    header[name] = {{"dtype", entry.dtype},
                    {"shape", entry.shape},
                    {"data_offsets", {data.size(), data.size() + entry.data.size()}}};
    data += entry.data;
  }
  std::string text = header.dump(1, ' ', true, Json::error_handler_t::replace);
  text.resize(text.size() | 1U, ' ');
  return with_length(text) + data;
}

std::string with_length(const std::string &header) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char *>(&length), sizeof length) + header;
}

}  // namespace optstep::test
