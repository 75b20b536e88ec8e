// The header of a safetensors file, whatever the file holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/io.hpp"

namespace optstep::checkpoint {

inline constexpr std::size_t kMaxHeaderBytes = std::size_t{1} << 30U;

using Shape = std::vector<std::size_t>;

// What safetensors calls a tensor.
struct Entry {
  std::string key;
  std::string dtype;
  Shape shape;
  std::uint64_t begin = 0;  // in bytes, from the end of the header
  std::uint64_t end = 0;
};

struct Header {
  std::vector<std::pair<std::string, std::string>> metadata;
  std::vector<Entry> entries;
};

// All that precedes the data: the length, the JSON, and padding to 8 bytes.
std::string encode_header(const Header &header);

struct ParsedHeader {
  Header header;
  std::uint64_t bytes;  // where the data begins
};

// Fails unless the entries cover the rest of the source exactly.
ParsedHeader read_header(const Source &source);

template <class... Parts>
[[noreturn]] void fail_damaged(const Parts &...parts) {
  fail(Status::corrupt, "the checkpoint is damaged: ", parts...);
}

// The engine's refusals are worded for a caller's arguments; in this call they are the file's
// fault.
template <class Call>
auto blaming_the_file(const Call &call) {
  try {
    return call();
  } catch (const Error &error) {
    if (error.status() == Status::memory || error.status() == Status::version) throw;
    fail_damaged(error.what());
  }
}

}  // namespace optstep::checkpoint
