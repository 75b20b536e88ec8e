// A handle. Every member that can fail does so before it changes anything. Callers hold a
// FloatMode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/model.hpp"
#include "model/notes.hpp"
#include "model/settings.hpp"
#include "platform/blas_pool.hpp"
#include "platform/team.hpp"
#include "state/store.hpp"
#include "step/stepper.hpp"

namespace optstep {

// What a handle runs on. No checkpoint holds it.
struct Runtime {
  const Kernels *kernels;
  std::shared_ptr<Collective> collective;  // null unless the handle holds slices of the model
  std::optional<ParallelFor> pool;         // in place of OpenMP
  bool has_rival_pool = host_runs_blas_pool();

  // Threads can clash with the host, and then only a large step is shared unless they are asked
  // for. OpenMP's spin after a step, on cores that a rival pool needs next. And `is_scattered`
  // tensors lie among the host's own objects, which a thread would pull out of the host's cache.
  [[nodiscard]] Team team(const Settings &settings, bool is_scattered = false) const {
    constexpr std::size_t kWorthTheClash = 1UZ << 23U;
    const auto threads = static_cast<int>(settings["threads"]);
    if (pool) return {&*pool, threads};
    return threads == 0 && (has_rival_pool || is_scattered) ? Team(0, kWorthTheClash)
                                                            : Team(threads);
  }
  [[nodiscard]] Store::Setup store_setup(const Settings &settings, Store::Pages pages) const {
    return {*kernels, team(settings), collective ? collective->slices() : std::span<const Slice>(),
            pages, settings["external_state"] != 0};
  }
};

class Optimizer {
 public:
  // With the best ISA that the CPU and OPTSTEP_ISA allow.
  static Optimizer create(Model model, std::span<const Choice> choices,
                          std::shared_ptr<Collective> collective = nullptr);
  // One float tensor in one group. `choices` are of the group and the handle alike.
  static Optimizer create(std::string_view rule, std::size_t size, std::span<const Choice> choices);

  // From its parts. A load makes a second optimizer in this way, and moves it over the first.
  Optimizer(Runtime runtime, Model model, const Settings &settings, Store store, Progress progress,
            Notes notes);

  // ---- Stepping
  void step(const BufferList &buffers) { stepper_.step(context(), buffers); }
  void step(float *params, const float *grads, std::size_t size);
  void measure(std::size_t tensor, const Buffers &buffers) {
    stepper_.measure(context(), tensor, buffers);
  }
  void update(std::size_t tensor, const Buffers &buffers) {
    stepper_.update(context(), tensor, buffers);
  }
  void finish() { stepper_.finish(context()); }
  void accumulate(const BufferList &buffers, double weight) {
    stepper_.accumulate(context(), buffers, weight);
  }
  void discard() { stepper_.discard(context()); }
  // Fails while a step in parts is under way.
  void require_between_steps(std::string_view action) const {
    stepper_.require_between_steps(action);
  }

  // ---- Options, schedules and notes. A null group means every one that has the option.
  void set(const char *group, std::string_view name, double value);
  [[nodiscard]] double get(const char *group, std::string_view name, bool scheduled) const;
  void set_schedule(const char *group, std::string_view name, std::span<const Segment> segments,
                    std::int64_t start);
  void set_step(std::uint64_t step);
  void set_pool(const std::optional<ParallelFor> &pool);
  void set_note(std::string_view key, std::string_view value) { notes_.set(key, value); }
  void remove_note(std::string_view key) { notes_.remove(key); }

  // ---- State
  [[nodiscard]] Layout list_state(std::size_t tensor) const;
  void read_state(std::size_t tensor, std::string_view name, const Array &out,
                  std::size_t count) const;
  void write_state(std::size_t tensor, std::string_view name, const Array &values,
                   std::size_t count);
  void check_evaluate(std::size_t tensor, const Array &params, void *out, std::size_t count) const;
  // If the handle holds slices, it writes only those of `out`.
  void evaluate(std::size_t tensor, const Array &params, void *out, std::size_t count) const;
  void sync_params(std::size_t tensor);
  void reset_tensor(std::size_t tensor);
  void reset();

  // ---- State in the caller's memory. The other members use what a Loan has lent.
  void require_external() const;
  // Fails unless the state of the tensor, or of kAllTensors, is at hand.
  void require_state(std::size_t tensor) const;
  void init_state(std::size_t tensor, BufferList entry) const;

  // ---- Changing the model
  void change_model(const std::function<void(Model &)> &change);
  void remap_rows(std::size_t tensor, std::span<const std::int64_t> sources, const Buffers &before,
                  const Buffers &after);

  // ---- Its parts, to read
  [[nodiscard]] const Runtime &runtime() const { return runtime_; }
  [[nodiscard]] const Model &model() const { return model_; }
  [[nodiscard]] const Settings &settings() const { return settings_; }
  [[nodiscard]] const Store &store() const { return store_; }
  [[nodiscard]] const Progress &progress() const { return stepper_.progress(); }
  [[nodiscard]] const Notes &notes() const { return notes_; }
  [[nodiscard]] const Kernels &kernels() const { return *runtime_.kernels; }
  [[nodiscard]] Team team() const {
    constexpr std::size_t kTinyTensor = 512;
    return runtime_.team(settings_,
                         external_ && model_.elements() / kTinyTensor < model_.tensors().size());
  }
  [[nodiscard]] Context context() const {
    return {model_,
            settings_,
            store_,
            kernels(),
            store_.tensors(),
            team(),
            runtime_.collective.get(),
            external_.get(),
            progress().has_loss ? &progress().loss : nullptr};
  }

 private:
  friend class Loan;

  void require_changeable() const;

  Runtime runtime_;
  Model model_;
  Settings settings_;
  Store store_;
  std::unique_ptr<ExternalState> external_;  // null if the handle owns its state
  Stepper stepper_;
  Notes notes_;
};

// Lends a handle the caller's state for the length of a call: that of all tensors, or of one. It
// does nothing if the handle owns its state.
class Loan {
 public:
  Loan(const Optimizer &optimizer, const BufferList &list, Use use,
       std::size_t tensor = kAllTensors,
       ExternalState::Contents contents = ExternalState::Contents::state)
      : optimizer_(optimizer) {
    if (!optimizer.external_) return;
    if (tensor != kAllTensors) optimizer.model_.check_tensor(tensor);
    optimizer.external_->borrow(optimizer.model_, list, tensor, use, contents);
  }
  Loan(const Loan &) = delete;
  Loan &operator=(const Loan &) = delete;
  ~Loan() { end(optimizer_); }

  // Ends the loan early, before the handle is replaced.
  static void end(const Optimizer &optimizer) noexcept {
    if (optimizer.external_) optimizer.external_->give_back();
  }

 private:
  const Optimizer &optimizer_;
};

}  // namespace optstep
