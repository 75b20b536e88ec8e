// Turns bytes, random or a fuzzer's, into decisions. Once they run out, every byte is 0.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <span>

namespace optstep::test {

class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  bool exhausted() const { return bytes_.empty(); }

  // `bound` is 1 to 256.
  size_t below(size_t bound) {
    if (exhausted()) return 0;
    const size_t byte = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return byte % bound;
  }

  bool one_in(size_t times) { return below(times) == times - 1; }

  template <class List>
  auto among(const List &list) {
    return std::data(list)[below(std::size(list))];
  }

  template <class T>
  T among(std::initializer_list<T> list) {
    return std::data(list)[below(list.size())];
  }

  // Small as a rule, and now and then at an edge.
  uint64_t count(size_t bound) {
    if (!one_in(32)) return below(bound);
    return among<uint64_t>({UINT64_MAX, UINT64_MAX - 1, uint64_t{1} << 63});
  }

  double any_double() {
    uint64_t bits = 0;
    for (int i = 0; i < 8; ++i) bits = bits << 8 | below(256);
    return std::bit_cast<double>(bits);
  }

 private:
  std::span<const uint8_t> bytes_;
};

}  // namespace optstep::test
