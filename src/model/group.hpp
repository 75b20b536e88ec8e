// A rule with its options and their schedules.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/box.hpp"
#include "model/options.hpp"
#include "model/rule_info.hpp"
#include "model/schedule.hpp"

namespace optstep {

// The options that follow a rule's own in every group.
struct GroupOptions {
  static constexpr std::array options{
      Option{"maximize", 0, kSwitch, "ascend the gradient"},
      Option{"frozen", 0, kSwitch, "leave the group's tensors alone and out of the norm"},
      Option{"state_bits",
             32,
             {.min = 8, .max = 32, .integer = true, .power_of_two = true},
             "bits in which each element of state is stored",
             Access::creation_only,
             Saved::recorded},
      Option{"master_weights", 0, kSwitch,
             "keep 16-bit parameters in float too, in place of rounding them stochastically",
             Access::creation_only, Saved::recorded},
      Option{"param_min", -kInfinity, kAnyNumber, "the least that a parameter may be"},
      Option{"param_max", kInfinity, kAnyNumber, "the most that a parameter may be"}};
};

class Group {
 public:
  using SharedSchedule = std::shared_ptr<const Schedule>;

  // Options are checked for double arithmetic, until the group admits a tensor that uses float.
  Group(std::string name, const RuleInfo &rule, std::span<const Choice> choices);
  void admit_tensor(Format format, bool is_sparse);
  void release_tensors() noexcept {
    size_ = 0;
    has_sparse_rows_ = false;
    precision_ = Precision::f64;
    formats_.reset();
  }
  // How many tensors it has admitted.
  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] const std::string &name() const { return name_; }
  [[nodiscard]] const RuleInfo &rule() const { return *rule_; }
  [[nodiscard]] const OptionValues &values() const { return values_; }

  // One of the options that every group has.
  double operator[](OptionName<GroupOptions> name) const {
    return values_[first_common_ + name.index];
  }
  [[nodiscard]] Box<double> box() const { return {(*this)["param_min"], (*this)["param_max"]}; }
  [[nodiscard]] bool is_bounded() const { return has_bounds(box()); }
  // One that the group is known to have.
  [[nodiscard]] double value_of(std::string_view name) const;

  // Whether the options call for the slot. That is settled at creation: momentum that has since
  // been set to 0 keeps its buffer.
  [[nodiscard]] bool has_slot(const Slot &slot) const;
  // For a group that is yet to be given state: has the slots that this option needs when not 0.
  void reserve_slots_for(std::size_t option) { has_slots_for_.set(option); }
  // Whether there is a slot that exists only for the sake of this option.
  [[nodiscard]] bool has_slots_that_need(std::string_view option) const;

  // Each change is checked and made apart, so that several groups change together or not at all.
  void check_set(std::size_t option, double value) const;
  void set(std::size_t option, double value) noexcept { values_[option] = flushed(value); }
  void check_schedule(std::size_t option, const Schedule *schedule) const;
  void set_schedule(std::size_t option, SharedSchedule schedule) noexcept;

  [[nodiscard]] const SharedSchedule &schedule(std::size_t option) const {
    return schedules_[option];
  }
  [[nodiscard]] bool is_scheduled() const { return is_scheduled_; }
  [[nodiscard]] OptionValues scheduled_values(std::uint64_t steps_taken) const;

 private:
  static bool has_bounds(Box<double> box) {
    return box.lower != -kInfinity || box.upper != kInfinity;
  }

  void check_agreement(const OptionValues &values) const;
  void check_box(const OptionValues &values, Format format) const;
  void check_may_vary(std::size_t option, bool has_sparse_rows) const;
  void check_slots_for(std::size_t option) const;
  void check_scheduled_range(std::size_t option, double value, const Schedule *schedule,
                             Precision precision) const;

  const RuleInfo *rule_;
  std::size_t first_common_;
  std::size_t size_ = 0;
  bool has_sparse_rows_ = false;
  bool is_scheduled_ = false;
  Precision precision_ = Precision::f64;
  std::bitset<kParamFormats.size()> formats_;  // of its tensors
  OptionValues values_;
  std::bitset<kMaxOptions> has_slots_for_;
  std::array<SharedSchedule, kMaxOptions> schedules_;
  std::string name_;
};

}  // namespace optstep
