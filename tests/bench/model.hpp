// Parameters and gradients as a caller would hold them, and optimizers over them.
#pragma once

#include <optstep/opt.h>

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "shapes.hpp"
#include "table.hpp"

namespace bench {

using Options = std::vector<opt_option>;
using Handle = std::shared_ptr<opt_optimizer>;

constexpr opt_option kUnchecked = {"check_finite", 0};

// Calls a function of the C API, and throws its error.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  opt_error error;
  if (function(arguments..., &error) != OPT_OK) throw std::runtime_error(error.message);
}

// Zeroed memory that starts `offset` bytes after a cache line does. Copies share it.
class Array {
 public:
  explicit Array(size_t bytes, size_t offset = 0);

  template <class T>
  [[nodiscard]] std::span<T> as() const {
    return {reinterpret_cast<T *>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  std::shared_ptr<void> memory_;
  std::span<std::byte> bytes_;
};

struct Storage {
  opt_type type = OPT_F32;
  bool flat = false;     // one buffer for all tensors
  size_t offset = 0;     // elements past a cache line
  size_t zero_runs = 0;  // if set, 99 of every 100 runs of this many gradients are zero
};

struct Recipe {
  std::string rule = "adamw";
  Options group;
  Options handle;
};

class Model {
 public:
  explicit Model(Shapes shapes, Storage storage = {});

  // Gives the only tensor a gradient for just `count` random rows.
  void make_sparse(size_t count);
  // Its buffers with other rows than at the last call, so that they come from memory.
  [[nodiscard]] opt_buffers with_next_rows() const;

  [[nodiscard]] Handle create(const Recipe &recipe) const;
  void step(const Handle &handle) const;
  // Steps `handle` over this model's memory, and keeps both alive.
  [[nodiscard]] Entrant entrant(std::string name, Handle handle) const;
  [[nodiscard]] Entrant entrant(std::string name, const Recipe &recipe) const;

  [[nodiscard]] std::span<const opt_buffers> buffers() const { return buffers_; }
  // The first buffers.
  [[nodiscard]] const Array &params() const { return arrays_[0]; }
  [[nodiscard]] const Array &grads() const { return arrays_[1]; }

 private:
  void add_buffers(size_t n, const Storage &storage);

  Shapes shapes_;
  std::vector<Array> arrays_;
  std::vector<opt_buffers> buffers_;
  std::shared_ptr<size_t> batches_taken_ = std::make_shared<size_t>();
};

// Every rule but those whose cost is in matrix products, and the options that add a slot.
std::map<std::string, Recipe> recipes();

// State for a plain loop, placed as well as can be: on huge pages, and with each `slot` at its own
// offset in a page so that streams do not alias.
Array plain_state(size_t n, size_t slot);

// A plain AdamW loop over a model of float tensors of one size.
Entrant probe(const Model &model, std::string name = "probe");

double state_bytes(const Handle &handle);

// 1024 as "1k".
std::string size_label(size_t n);

}  // namespace bench
