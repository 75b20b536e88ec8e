// Listing, reading and writing state by name. A tensor's state includes that of its group.
#pragma once

#include <cstddef>
#include <string_view>

#include "state/store.hpp"

namespace optstep {

// What holds a value now: numbers, then arrays.
Layout list_state(const Model &model, const Store &store, std::size_t tensor);

void read_state(const Model &model, const Store &store, std::size_t tensor, std::string_view name,
                const Array &out, std::size_t count);
void write_state(const Model &model, Store &store, std::size_t tensor, std::string_view name,
                 const Array &values, std::size_t count);

}  // namespace optstep
