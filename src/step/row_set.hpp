// Some of a table's rows, as a bit for each.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/format.hpp"

namespace optstep {

class RowSet {
 public:
  RowSet() = default;
  explicit RowSet(std::size_t rows) : words_(divide_up(rows, kBits)) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool contains(std::size_t row) const {
    return (words_[row / kBits] >> row % kBits & 1U) != 0;
  }

  void insert(std::size_t row) {
    size_ += contains(row) ? 0 : 1;
    words_[row / kBits] |= std::uint64_t{1} << row % kBits;
  }
  void clear() {
    if (size_ != 0) std::ranges::fill(words_, 0);
    size_ = 0;
  }

  // In ascending order.
  template <class Visit>
  void for_each(const Visit &visit) const {
    for (std::size_t i = 0; i < words_.size(); ++i) {
      for (std::uint64_t word = words_[i]; word != 0; word &= word - 1)
        visit(i * kBits + std::countr_zero(word));
    }
  }

 private:
  static constexpr std::size_t kBits = 64;

  std::vector<std::uint64_t> words_;
  std::size_t size_ = 0;
};

}  // namespace optstep
