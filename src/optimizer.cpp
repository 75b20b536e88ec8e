#include "optimizer.hpp"

#include <cstdlib>
#include <memory>
#include <utility>

#include "base/error.hpp"

namespace optstep {
namespace {

constexpr std::size_t kMaxNoteBytes = std::size_t{1} << 20U;

const Kernels &allowed_kernels() {
  const char *cap = std::getenv("OPTSTEP_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (cap == nullptr) cap = "";
  const Kernels *kernels = choose_kernels(cap);
  if (kernels == nullptr) {
    fail(Status::value, "OPTSTEP_ISA must be sse2, avx2, avx512 or neon, not ", Quoted{cap});
  }
  return *kernels;
}

template <class M>
auto groups_named(M &model, const char *name) {
  return name == nullptr ? model.groups() : model.groups().subspan(model.find_group(name), 1);
}

// Calls visit(group, option) for each of the groups that has the option; fails if none has.
template <class G, class Visit>
void for_each_owner(std::span<G> groups, std::string_view name, OptionTable also_known,
                    const Visit &visit) {
  bool is_known = false;
  for (G &group : groups) {
    if (const auto option = find_option(group.rule().options, name)) {
      is_known = true;
      try {
        visit(group, *option);
      } catch (const Error &error) {
        if (groups.size() == 1) throw;
        fail(error.status(), "group ", Quoted{group.name()}, ": ", error.what());
      }
    }
  }
  if (is_known) return;
  if (find_option(Settings::options, name)) {
    fail(Status::name, name, " is an option of the handle, not of a group");
  }
  std::vector<Option> known;
  for (const Group &group : groups) {
    for (const Option &option : group.rule().options) {
      if (!find_option(known, option.name)) known.push_back(option);
    }
  }
  fail_unknown_option(name, groups.size() == 1 ? groups[0].rule().name : "", known, also_known);
}

// What else a call that names this group would have accepted.
OptionTable handle_options_unless(const char *group) {
  return group == nullptr ? Settings::options : OptionTable{};
}

}  // namespace

Optimizer Optimizer::create(Model model, std::span<const Choice> choices,
                            std::shared_ptr<Peers> peers) {
  for (const Choice &choice : choices) {
    if (find_option(Settings::options, choice.name)) continue;
    for (const Group &group : model.groups()) {
      if (find_option(group.rule().options, choice.name)) {
        fail(Status::name, choice.name, " is an option of a group, not of the handle");
      }
    }
  }
  Settings settings(choices);
  if (peers && settings["threads"] == 0)
    settings.set(Settings::Name("threads").index, peers->threads());
  return {std::move(model), settings, allowed_kernels(), std::move(peers), Store::Pages::touch};
}

Optimizer Optimizer::create(std::string_view rule, std::size_t size,
                            std::span<const Choice> choices) {
  const OptionTable rule_options = find_rule(rule).options;
  std::vector<Choice> of_group;
  std::vector<Choice> of_handle;
  for (const Choice &choice : choices) {
    if (const auto option = find_option(rule_options, choice.name)) {
      check_range(rule_options[*option], choice.value, Precision::f32);
      of_group.push_back(choice);
    } else if (find_option(Settings::options, choice.name)) {
      of_handle.push_back(choice);
    } else {
      fail_unknown_option(choice.name, rule, rule_options, Settings::options);
    }
  }
  Model model;
  model.add_group("default", rule, of_group);
  model.add_tensor({.name = "params", .shape = {&size, 1}});
  return create(std::move(model), of_handle);
}

Optimizer::Optimizer(Model model, const Settings &settings, const Kernels &kernels,
                     std::shared_ptr<Peers> peers, Store::Pages pages)
    : model_((model.check_complete(settings), std::move(model))),
      settings_(settings),
      kernels_(&kernels),
      peers_(std::move(peers)),
      store_(model_, settings_, kernels, peers_.get(), pages),
      counters_{.loss_scale = settings["loss_scale"]},
      accumulator_{.touched = std::vector<bool>(model_.tensors().size())},
      binder_(model_, store_.tensors()),
      meter_(store_.chunks()),
      updater_(model_, store_),
      parts_(model_.tensors().size()) {}

void Optimizer::set(const char *group, std::string_view name, double value) {
  require_no_updates("set an option");
  if (const auto option = find_option(Settings::options, name); option && group == nullptr) {
    if (peers_ && name == "threads" && value == 0) value = peers_->threads();
    settings_.set(*option, value);
    if (name == "loss_scale") counters_.loss_scale = value;
    return;
  }
  if (name == "frozen") {
    require_between_steps("freeze or thaw");
    binder_.forget();
  }
  const std::span<Group> groups = groups_named(model_, group);
  for_each_owner(groups, name, handle_options_unless(group),
                 [&](Group &owner, std::size_t i) { owner.check_set(i, value); });
  for_each_owner(groups, name, {}, [&](Group &owner, std::size_t i) { owner.set(i, value); });
}

double Optimizer::get(const char *group, std::string_view name, bool scheduled) const {
  if (const auto option = find_option(Settings::options, name); option && group == nullptr) {
    if (name == "step") return static_cast<double>(counters_.step);
    if (name == "grad_norm") return grad_norm();
    if (name == "state_bytes") return static_cast<double>(store_.state_bytes());
    if (name == "loss_scale") return counters_.loss_scale;
    if (name != "skipped") return settings_.values()[*option];
    return counters_.skipped || accumulator_.overflowed || parts_.phase() == Parts::Phase::skipping
               ? 1
               : 0;
  }
  const Group *first = nullptr;
  double common = 0;
  for_each_owner(groups_named(model_, group), name, handle_options_unless(group),
                 [&](const Group &owner, std::size_t i) {
                   const double value =
                       scheduled ? owner.scheduled_values(counters_.step)[i] : owner.values()[i];
                   if (first == nullptr) {
                     first = &owner;
                     common = value;
                   } else if (value != common) {
                     fail(Status::value, name, " is ", value, ", which differs from ", common,
                          " in ", Quoted{first->name()}, "; name the group");
                   }
                 });
  return common;
}

void Optimizer::set_schedule(const char *group, std::string_view name,
                             std::span<const Segment> segments, std::int64_t start) {
  require_no_updates("set a schedule");
  if (find_option(Settings::options, name))
    fail(Status::name, name, " is an option of the handle, and has no schedule");
  const std::span<Group> groups = groups_named(model_, group);
  const auto schedule =
      segments.empty() ? nullptr : std::make_shared<const Schedule>(segments, start);
  for_each_owner(groups, name, {},
                 [&](Group &owner, std::size_t i) { owner.check_schedule(i, schedule.get()); });
  for_each_owner(groups, name, {},
                 [&](Group &owner, std::size_t i) { owner.set_schedule(i, schedule); });
}

void Optimizer::set_step(std::uint64_t step) {
  require_no_updates("set the step count");
  if (step > static_cast<std::uint64_t>(kMaxCount)) {
    fail(Status::value, "step must be at most 2^53, not ", step);
  }
  counters_.step = step;
}

void Optimizer::set_note(std::string_view key, const char *value) {
  if (value == nullptr) {
    if (const auto found = notes_.find(key); found != notes_.end()) notes_.erase(found);
    return;
  }
  std::string text(value);
  if (key.empty() || key.size() > Model::kMaxNameBytes || text.size() > kMaxNoteBytes) {
    fail(Status::argument, "a note needs a key of 1 to ", Model::kMaxNameBytes,
         " bytes and a value of at most ", kMaxNoteBytes, ", not ", key.size(), " and ",
         text.size());
  }
  check_utf8("a note's key", key);
  check_utf8("a note's value", text);
  notes_.insert_or_assign(std::string(key), std::move(text));
}

const std::string &Optimizer::note(std::string_view key) const {
  if (const auto found = notes_.find(key); found != notes_.end()) return found->second;
  fail_unknown_key("note", key, notes_);
}

}  // namespace optstep
