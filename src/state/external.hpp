// State that the caller keeps, and lends to the handle for one call. The store's arrays then point
// into the caller's memory, and its numbers are copies that go back at the end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "state/buffers.hpp"
#include "state/store.hpp"

namespace optstep {

// The caller's arrays for one tensor or one group.
class LentArrays {
 public:
  // `owner` is for messages.
  LentArrays(std::string owner, Layout layout, StateRef state);

  // Points the state at these, and returns whether they differ from last time. Fails for a wrong
  // count, size or alignment.
  bool attach(std::span<const StateBuffer> buffers) {
    return !std::ranges::equal(buffers, buffers_) && attach_anew(buffers);
  }
  // Fails for a number that is out of range.
  void read_numbers() const;
  void write_numbers() const noexcept;

  [[nodiscard]] const std::string &owner() const { return owner_; }
  [[nodiscard]] const Layout &layout() const { return layout_; }
  [[nodiscard]] const StateRef &state() const { return state_; }
  [[nodiscard]] std::span<const StateBuffer> buffers() const { return buffers_; }

 private:
  bool attach_anew(std::span<const StateBuffer> buffers);

  std::vector<StateBuffer> buffers_;  // used only while they are lent
  std::size_t numbers_;               // the first so many entries
  StateRef state_;
  Layout layout_;
  std::string owner_;
};

// Finds arrays that share memory.
class Extents {
 public:
  explicit Extents(std::size_t capacity) { extents_.reserve(capacity); }

  void clear() { extents_.clear(); }
  void add(const LentArrays &arrays);
  // Once all are added: fail if two of them overlap, or if one overlaps this other memory.
  void check();
  void check_clear_of(const void *data, std::size_t bytes, const char *what) const;

 private:
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    const LentArrays *arrays;
    const char *name;
  };

  std::vector<Extent> extents_;
};

class ExternalState {
 public:
  // Whether the memory holds state yet.
  enum class Contents { state, garbage };

  ExternalState(const Model &model, const Store &store);

  // Takes the state in the entries: those of all tensors, or the one of `tensor`. `use` says which
  // of their other buffers it must not overlap. It allocates nothing.
  void borrow(const Model &model, const BufferList &list, std::size_t tensor, Use use,
              Contents contents);
  void give_back() noexcept;

  [[nodiscard]] bool is_borrowed() const { return is_borrowed_; }
  [[nodiscard]] bool has(std::size_t tensor) const {
    return is_borrowed_ && holders_[tensor].loan == loans_;
  }
  // Fails unless the state of the tensor, and of its group, is lent.
  void require(std::size_t tensor, std::size_t group) const {
    if (!has(tensor)) fail_absent(tensor);
    if (const std::size_t i = tensors_ + group; !has(i) && !holders_[i].arrays.layout().empty())
      fail_absent(i);
  }

  // Gives all that is lent its first values.
  void initialize(const Kernels &kernels) const noexcept;
  // The arrays in `entry`, for a tensor that is lent and about to change its shape. Fails if they
  // overlap its present ones.
  [[nodiscard]] LentArrays successor(std::size_t tensor, Layout layout, StateRef state,
                                     const Buffers &entry) const;
  // Ends the loan, and puts those arrays in the place of the tensor's.
  void replace(std::size_t tensor, LentArrays successor) noexcept;

 private:
  struct Holder {
    std::uint64_t loan = 0;  // the last that it was part of
    Buffers checked{};       // parameters and a gradient that are known to be clear of all state
    LentArrays arrays;
  };

  void take(std::size_t holder, std::span<const StateBuffer> buffers);
  void take_flat(const Model &model, const Buffers &entry);
  void check_clear(Holder &holder, const Buffers &entry, Use use, bool is_new) const;
  [[noreturn]] void fail_absent(std::size_t holder) const;

  std::size_t tensors_;
  std::vector<Holder> holders_;  // the tensors, and then the groups
  std::uint64_t loans_ = 0;
  bool is_borrowed_ = false;
  // Most callers lend the same arrays at each step, and those are checked for overlap once.
  std::vector<std::size_t> lent_;
  std::vector<std::size_t> checked_;
  Extents extents_;
};

}  // namespace optstep
