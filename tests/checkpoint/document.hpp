// A checkpoint taken apart and put together by docs/checkpoints.md alone, without the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace optstep::test {

struct Document {
  struct Entry {
    std::string dtype;
    std::vector<size_t> shape;
    std::string data;
  };

  explicit Document(const std::string &bytes);

  // Sets one `name=value` of a metadata value, adding it if need be.
  void set_field(const std::string &key, const std::string &name, const std::string &value);
  // Takes out the fields that version 1 lacked. It serves a rule whose group has no state.
  void make_version1();
  // Computes every checksum again.
  Document &seal();
  // In another order, spacing and escaping than the library's, and with the data misaligned.
  std::string bytes() const;

  std::map<std::string, std::string> metadata;
  std::map<std::string, Entry> entries;
};

// As checksums are written.
std::string hexadecimal(uint64_t number);

// A file of this header and no data.
std::string with_length(const std::string &header);

}  // namespace optstep::test
