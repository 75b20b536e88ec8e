// Gathers the addresses for a torch optimizer's step, at a cost that Python cannot match.
//
// Python decides how a parameter, its gradient and its state are passed. Where they pass as they
// are, this class learns their types, shapes and strides. Each step then finds every tensor anew,
// through `param_groups`, `grad` and `state`, and hands back to Python any that has another form.
// No address outlives a step, so no edit can go unseen.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "arrays.hpp"
#include "dicts.hpp"
#include "handle.hpp"

namespace optstep::python {

// A tensor's class, type, device, shape and strides.
class Form {
 public:
  Form(nb::handle tensor, Describe describe);

  // The tensor's address if it has this form, and otherwise null.
  [[nodiscard]] void *address_of(nb::handle tensor, Describe describe) const;
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  bool operator<(const Form &other) const;

 private:
  nb::object class_;
  nb::dlpack::dtype dtype_;
  std::int32_t device_;
  std::size_t bytes_;
  std::vector<std::int64_t> dimensions_;  // the extent and stride of each
};

class TorchStep {
 public:
  using Indices = std::vector<std::optional<std::size_t>>;

  // `params` has a list for each group. The caller keeps them alive, where the garbage collector
  // can see it. `indices` has each parameter's number in the handle, if it has one. With
  // `passes_idle`, a parameter without a gradient is still passed if it has state.
  // `stateful_groups` is how many groups have state of their own.
  TorchStep(const std::vector<nb::list> &params, const Indices &indices, bool passes_idle,
            std::size_t stateful_groups);

  // Whether the groups still hold these very parameters.
  [[nodiscard]] bool has_params(const nb::list &groups) const;
  // Whether they also hold the very values that their copies in `known_groups` have.
  [[nodiscard]] bool is_unchanged(nb::handle groups, const nb::list &known_groups) const;

  // `state` has the tensors that the library takes, in its order. `max_rows` is 0 unless the
  // gradient is sparse in its first dimension.
  void learn(std::size_t position, const nb::dict &state, std::size_t max_rows);
  // For a parameter that has been learned, and whose state also holds its group's.
  void learn_group_state(std::size_t position, const nb::dict &state);

  // Fills in what has a known form, and appends the parameters that will move to `moving`.
  // Returns the positions of the rest.
  std::vector<std::size_t> gather(nb::handle state, Buffers &buffers, nb::list &moving);

  // Steps and returns the parameters that moved or, if anything is new, does nothing.
  std::optional<nb::list> try_step(Handle &handle, nb::handle groups, const nb::list &known_groups,
                                   nb::handle state);

 private:
  struct Known {
    Describe describe;
    const Form *param;
    const Form *grad;  // null if it is sparse
    std::size_t max_rows;
    opt_buffers entry;  // but for the addresses
    // The tensor's state, and then any of its group's.
    std::vector<std::pair<nb::object, const Form *>> state;
    std::vector<opt_state_buffer> state_buffers;
  };
  struct Slot {
    nb::handle param;
    std::optional<std::size_t> index;
    std::optional<Known> known;
  };

  const Form *form_of(nb::handle tensor, Describe describe);
  void add_state(Known &known, const nb::dict &state);
  static bool fill(Slot &slot, nb::handle grad, nb::handle state, opt_buffers &entry,
                   Borrowed &borrowed);

  std::vector<Slot> slots_;
  std::set<Form> forms_;  // a model has few, and shared they stay in the cache
  std::vector<std::size_t> group_sizes_;
  bool passes_idle_;
  std::size_t stateful_groups_;
  Buffers buffers_{0};  // kept for its memory alone
  nb::object grad_key_ = interned("grad");
  nb::object params_key_ = interned("params");
};

}  // namespace optstep::python
