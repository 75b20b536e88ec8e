// The header of a safetensors file, whatever the file holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/io.hpp"

namespace optstep::checkpoint {

inline constexpr std::size_t kMaxHeaderBytes = 1UZ << 30U;
inline constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);

// What safetensors calls a tensor.
struct Entry {
  std::string_view key;
  std::string_view dtype;
  std::string_view shape;   // with commas between
  std::uint64_t begin = 0;  // in bytes, from the end of the header
  std::uint64_t end = 0;
};

struct Header {
  using Item = std::pair<std::string_view, std::string_view>;

  std::vector<char> strings;  // what the views point into
  std::vector<Item> metadata;
  std::vector<Entry> entries;
  std::uint64_t bytes = 0;  // where the data begins
};

// Fails unless the entries cover the rest of the source exactly.
Header read_header(const Source &source);

// Writes all that precedes the data as it is added, since a header can be far larger than its
// arrays. The metadata comes first.
class HeaderWriter {
 public:
  explicit HeaderWriter(const Sink &sink);

  void add_metadata(std::string_view key, std::string_view value);
  // For a value that JSON need not escape, as none of the caller's text is in it.
  void add_plain_metadata(std::string_view key, std::string_view value);
  void add(const Entry &entry);
  // Returns where the data begins.
  std::uint64_t finish();

 private:
  template <class... Parts>
  void write(const Parts &...parts);
  void end_metadata();
  void flush();

  const Sink &sink_;
  std::string buffer_;
  std::uint64_t offset_ = kLengthBytes;  // of the buffer
  const char *comma_ = "";
  bool is_in_metadata_ = true;
};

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
