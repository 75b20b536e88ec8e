#include "checkpoint/adoption.hpp"

#include <algorithm>
#include <string>

#include "checkpoint/fields.hpp"
#include "checkpoint/safetensors.hpp"

namespace optstep::checkpoint {
namespace {

bool is_of_average(std::string_view name) { return name.starts_with("average"); }

// Whose state it is.
struct Holder {
  std::string_view kind;
  Quoted name;
  const RuleInfo &rule;
};

[[noreturn]] void fail_slot(const Holder &holder, const Slot &slot, std::string_view problem) {
  const char *option = slot.with != nullptr ? slot.with : slot.without;
  if (option == nullptr && slot.repeat == nullptr)
    fail_damaged(holder.kind, holder.name, problem, slot.name);
  fail(Status::mismatch, holder.kind, holder.name, problem, slot.name,
       ", because the checkpoint and the handle differ in ",
       option == nullptr ? "an option that sizes it" : option);
}

void check_number(const Holder &holder, const StateEntry &entry, double value) {
  if (entry.admits(value)) return;
  fail_damaged(entry.name, " of ", holder.kind, holder.name, " must be ",
               describe(entry.range, Precision::f64), ", not ", value);
}

void adopt(const Holder &holder, std::span<const OldEntry> old, const Layout &layout,
           const StateRef &state, const Mapping &mapping) {
  const Unpaired unpaired = carry_over(old, layout, state, mapping);
  for (const StateEntry &entry : layout) {
    if (entry.is_number()) check_number(holder, entry, state.numbers[entry.index]);
  }
  // Until a tensor's first step, its arrays hold nothing that options decide.
  const bool has_stepped = state.numbers[kStep] != 0;

  for (const OldEntry &entry : unpaired.dropped) {
    if (entry.name == "master") continue;
    const auto slot = std::ranges::find(holder.rule.slots, entry.name, &Slot::name);
    if (entry.is_number || slot == holder.rule.slots.end()) fail_newer("state", entry.name);
    if (has_stepped) fail_slot(holder, *slot, " would lose its ");
  }
  for (const StateEntry &entry : unpaired.fresh) {
    if (entry.is_number()) {
      if (!is_of_average(entry.name))
        fail_damaged(holder.kind, holder.name, " lacks its ", entry.name);
    } else if (has_stepped && !entry.slot->copies_weights && !entry.slot->may_start_late) {
      fail_slot(holder, *entry.slot, " would lack its ");
    }
  }
}

}  // namespace

void adopt_tensor(const Model &model, const Store &store, std::size_t tensor,
                  std::vector<OldEntry> old, bool keeps_average, const Mapping &mapping) {
  if (!keeps_average)
    std::erase_if(old, [](const OldEntry &entry) { return is_of_average(entry.name); });
  adopt({"tensor ", {model.tensors()[tensor].name}, model.group_of(tensor).rule()}, old,
        store.layout(model, tensor), store.tensors()[tensor].state(), mapping);
}

void adopt_group(const Model &model, const Store &store, std::size_t group,
                 const std::vector<OldEntry> &old, const Mapping &mapping) {
  const Group &owner = model.groups()[group];
  adopt({"group ", {owner.name()}, owner.rule()}, old, layout_of(owner), store.group_state(group),
        mapping);
}

}  // namespace optstep::checkpoint
