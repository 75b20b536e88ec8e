// Copying scattered rows of a table to and from consecutive ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "platform/compiler.hpp"

namespace optstep {

// Calls body(bytes), with a constant for short rows so that each is copied without a call.
template <std::size_t Bytes = 4, class Body>
void with_row_bytes(std::size_t bytes, const Body &body) {
  if constexpr (Bytes > 64) {
    body(bytes);
  } else if (bytes == Bytes) {
    body(std::integral_constant<std::size_t, Bytes>{});
  } else {
    with_row_bytes<Bytes + 4>(bytes, body);
  }
}

inline void gather_rows(const void *table, std::span<const std::int64_t> rows,
                        std::size_t row_bytes, void *packed) {
  with_row_bytes(row_bytes, [=, to = static_cast<std::byte *>(packed)](auto bytes) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      std::memcpy(to + i * bytes, static_cast<const std::byte *>(table) + rows[i] * bytes, bytes);
    }
  });
}

// Meanwhile fetches as many rows from the list `upcoming`.
inline void scatter_rows(void *table, std::span<const std::int64_t> rows, std::size_t row_bytes,
                         const void *packed, const std::int64_t *upcoming) {
  with_row_bytes(row_bytes, [=, from = static_cast<const std::byte *>(packed)](auto bytes) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      prefetch_line<true>(static_cast<std::byte *>(table) + upcoming[i] * bytes);
      std::memcpy(static_cast<std::byte *>(table) + rows[i] * bytes, from + i * bytes, bytes);
    }
  });
}

}  // namespace optstep
