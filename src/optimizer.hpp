// A handle. Every member that can fail does so before it changes anything. Callers hold a
// FloatMode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.hpp"
#include "model/settings.hpp"
#include "state/store.hpp"
#include "step/accumulator.hpp"
#include "step/binder.hpp"
#include "step/meter.hpp"
#include "step/parts.hpp"
#include "step/updater.hpp"

namespace optstep {

// The numbers of a handle as a whole that steps change.
struct Counters {
  std::uint64_t step = 0;
  double grad_norm = 0;
  bool skipped = false;
  double loss_scale = 1;         // in force; the setting is where it started
  std::uint64_t good_steps = 0;  // since a dynamic scale last changed
};

using Notes = std::map<std::string, std::string, std::less<>>;

class Optimizer {
 public:
  // With the best ISA that the CPU and OPTSTEP_ISA allow.
  static Optimizer create(Model model, std::span<const Choice> choices,
                          std::shared_ptr<Peers> peers = nullptr);
  // One float tensor in one group. `choices` are of the group and the handle alike.
  static Optimizer create(std::string_view rule, std::size_t size, std::span<const Choice> choices);

  Optimizer(Model model, const Settings &settings, const Kernels &kernels,
            std::shared_ptr<Peers> peers = nullptr, Store::Pages pages = Store::Pages::leave);

  // ---- Stepping (step.cpp)
  void step(const BufferList &buffers);
  void step(float *params, const float *grads, std::size_t size);
  void measure(std::size_t tensor, const Buffers &buffers);
  void update(std::size_t tensor, const Buffers &buffers);
  void finish();
  void accumulate(const BufferList &buffers, double weight);
  void discard();
  // Fails while a step in parts is under way.
  void require_between_steps(std::string_view action) const;

  // ---- Options and schedules (optimizer.cpp). A null group means every one that has the option.
  void set(const char *group, std::string_view name, double value);
  [[nodiscard]] double get(const char *group, std::string_view name, bool scheduled) const;
  void set_schedule(const char *group, std::string_view name, std::span<const Segment> segments,
                    std::int64_t start);
  void set_step(std::uint64_t step);
  void set_note(std::string_view key, const char *value);
  [[nodiscard]] const std::string &note(std::string_view key) const;

  // ---- State (state.cpp)
  struct StatePiece {
    const char *name;
    std::size_t count;
  };
  [[nodiscard]] std::vector<StatePiece> list_state(std::size_t tensor) const;
  void read_state(std::size_t tensor, std::string_view name, const Array &out,
                  std::size_t count) const;
  void write_state(std::size_t tensor, std::string_view name, const Array &values,
                   std::size_t count);
  void check_evaluate(std::size_t tensor, const Array &params, void *out, std::size_t count) const;
  // With peers, it writes its shares of `out` alone.
  void evaluate(std::size_t tensor, const Array &params, void *out, std::size_t count) const;
  void sync_params(std::size_t tensor);
  void reset_tensor(std::size_t tensor);
  void reset() noexcept;

  // ---- What a checkpoint holds. A load fills a new Optimizer and moves it over the old.
  [[nodiscard]] const Model &model() const { return model_; }
  [[nodiscard]] const Settings &settings() const { return settings_; }
  [[nodiscard]] const Kernels &kernels() const { return *kernels_; }
  [[nodiscard]] const Store &store() const { return store_; }
  [[nodiscard]] Store &store() { return store_; }
  [[nodiscard]] const Counters &counters() const { return counters_; }
  [[nodiscard]] Counters &counters() { return counters_; }
  [[nodiscard]] const Accumulator &accumulator() const { return accumulator_; }
  [[nodiscard]] Accumulator &accumulator() { return accumulator_; }
  [[nodiscard]] const Notes &notes() const { return notes_; }
  [[nodiscard]] Notes &notes() { return notes_; }

  // Null unless this holds a share of the model.
  [[nodiscard]] const std::shared_ptr<Peers> &peers() const { return peers_; }

  [[nodiscard]] const Group &group_of(std::size_t tensor) const {
    return model_.groups()[model_.tensors()[tensor].group];
  }
  [[nodiscard]] Team team() const { return settings_.team(); }

 private:
  [[nodiscard]] Context context() const {
    return {model_, *kernels_, store_.tensors(), team(), peers_.get()};
  }
  [[nodiscard]] const Accumulator *accumulated() const {
    return accumulator_.is_pending() ? &accumulator_ : nullptr;
  }
  [[nodiscard]] double unscale() const {
    return accumulator_.is_pending() ? 1 : 1 / counters_.loss_scale;
  }
  [[nodiscard]] bool scales_dynamically() const { return settings_["dynamic_loss_scale"] != 0; }
  [[nodiscard]] double norm_of(const Reading *reading) const;
  [[nodiscard]] double grad_norm() const;
  void require_no_updates(std::string_view action) const;

  // Whether the fault is of this kind or worse, and the handle looks for faults.
  [[nodiscard]] bool stops(const Fault &fault, Fault::Kind least) const;
  [[nodiscard]] bool stops_step(const Reading *reading) const;
  // Under a dynamic loss scale an overflow is no error: it skips the step.
  void refuse_unless_dynamic(const Fault &fault) const;
  // Fails, or returns whether the step goes ahead; if so the updater is ready.
  bool decide(const Reading *reading);
  void require_separable() const;
  void decide_parts();
  void commit(bool is_taken, const Reading *reading) noexcept;
  void adapt_scale(bool is_taken) noexcept;

  Model model_;
  Settings settings_;
  const Kernels *kernels_;
  std::shared_ptr<Peers> peers_;
  Store store_;
  Counters counters_;
  Accumulator accumulator_;
  Notes notes_;

  // Scratch, all allocated at creation.
  Binder binder_;
  Meter meter_;
  Updater updater_;
  Parts parts_;
};

}  // namespace optstep
