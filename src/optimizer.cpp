#include "optimizer.hpp"

#include <cstdlib>
#include <memory>
#include <utility>

#include "rules/registry.hpp"
#include "state/access.hpp"
#include "state/weights.hpp"

namespace optstep {
namespace {

const Kernels &allowed_kernels() {
  const char *cap = std::getenv("OPTSTEP_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (cap == nullptr) cap = "";
  const Kernels *kernels = choose_kernels(cap);
  if (kernels == nullptr) {
    fail(Status::value, "OPTSTEP_ISA must be sse2, avx2, avx512, neon or portable, not ",
         Quoted{cap});
  }
  return *kernels;
}

// The numbers of the tensors that `tensor` stands for.
std::pair<std::size_t, std::size_t> range_of(const Model &model, std::size_t tensor) {
  if (tensor == kAllTensors) return {0, model.tensors().size()};
  model.check_tensor(tensor);
  return {tensor, tensor + 1};
}

}  // namespace

Store Runtime::new_store(const Model &model, const Settings &settings, Store::Pages pages) const {
  model.check_complete(settings);
  return {model,
          settings,
          {*kernels, team(settings), collective ? collective->slices() : std::span<const Slice>(),
           pages}};
}

Optimizer Optimizer::create(Model model, std::span<const Choice> choices,
                            std::shared_ptr<Collective> collective) {
  for (const Choice &choice : choices) {
    if (find_option(Settings::options, choice.name)) continue;
    for (const Group &group : model.groups()) {
      if (find_option(group.rule().options, choice.name)) {
        fail(Status::name, choice.name, " is an option of a group, not of the handle");
      }
    }
  }
  Settings settings(choices);
  if (collective && settings["threads"] == 0)
    settings.set(Settings::Name("threads").index, collective->threads());
  Runtime runtime{&allowed_kernels(), std::move(collective)};
  Store store = runtime.new_store(model, settings, Store::Pages::touch);
  return {std::move(runtime),
          std::move(model),
          settings,
          std::move(store),
          {.loss_scale = {settings["loss_scale"]}},
          {}};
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
  model.add_group("default", find_rule(rule), of_group);
  model.add_tensor({.name = "params", .shape = {&size, 1}});
  return create(std::move(model), of_handle);
}

Optimizer::Optimizer(Runtime runtime, Model model, const Settings &settings, Store store,
                     Progress progress, Notes notes)
    : runtime_(std::move(runtime)),
      model_(std::move(model)),
      settings_(settings),
      store_(std::move(store)),
      stepper_(model_, store_, std::move(progress)),
      notes_(std::move(notes)) {}

void Optimizer::step(float *params, const float *grads, std::size_t size) {
  if (size != model_.elements()) {
    fail(Status::argument, "n is ", size, ", but the handle has ", model_.elements(),
         " parameters");
  }
  if (grads == nullptr && size != 0 && !progress().accumulator.is_pending()) {
    fail(Status::argument, "grads is NULL, and no gradient has been accumulated");
  }
  const Buffers buffers{params, size, grads, size};
  step({&buffers, 1});
}

void Optimizer::set(const char *group, std::string_view name, double value) {
  stepper_.require_no_updates("set an option");
  if (const auto option = find_option(Settings::options, name); option && group == nullptr) {
    if (runtime_.collective && name == "threads" && value == 0)
      value = runtime_.collective->threads();
    settings_.set(*option, value);
    if (name == "loss_scale") stepper_.set_loss_scale(value);
    return;
  }
  if (name == "frozen") {
    require_between_steps("freeze or thaw");
    stepper_.forget_buffers();
  }
  model_.set(group, name, value);
}

double Optimizer::get(const char *group, std::string_view name, bool scheduled) const {
  const auto option = find_option(Settings::options, name);
  if (!option || group != nullptr) {
    return model_.get(group, name, scheduled ? std::optional(progress().step) : std::nullopt);
  }
  if (name == "step") return static_cast<double>(progress().step);
  if (name == "grad_norm") return stepper_.grad_norm();
  if (name == "skipped") return stepper_.skipped() ? 1 : 0;
  if (name == "state_bytes") return static_cast<double>(store_.state_bytes());
  if (name == "loss_scale") return progress().loss_scale.value;
  return settings_.values()[*option];
}

void Optimizer::set_schedule(const char *group, std::string_view name,
                             std::span<const Segment> segments, std::int64_t start) {
  stepper_.require_no_updates("set a schedule");
  if (find_option(Settings::options, name))
    fail(Status::name, name, " is an option of the handle, and has no schedule");
  model_.set_schedule(
      group, name, segments.empty() ? nullptr : std::make_shared<const Schedule>(segments, start));
}

void Optimizer::set_step(std::uint64_t step) {
  stepper_.require_no_updates("set the step count");
  if (step > static_cast<std::uint64_t>(kMaxCount)) {
    fail(Status::value, "step must be at most 2^53, not ", step);
  }
  stepper_.set_step(step);
}

Layout Optimizer::list_state(std::size_t tensor) const {
  return optstep::list_state(model_, store_, tensor);
}

void Optimizer::read_state(std::size_t tensor, std::string_view name, const Array &out,
                           std::size_t count) const {
  optstep::read_state(model_, store_, tensor, name, out, count);
}

void Optimizer::write_state(std::size_t tensor, std::string_view name, const Array &values,
                            std::size_t count) {
  stepper_.require_no_updates("write state");
  optstep::write_state(model_, store_, tensor, name, values, count);
}

void Optimizer::check_evaluate(std::size_t tensor, const Array &params, void *out,
                               std::size_t count) const {
  const auto [first, last] = range_of(model_, tensor);
  std::size_t expected = 0;
  for (const TensorSpec &spec : model_.tensors().subspan(first, last - first)) {
    if (spec.param_format != params.format) {
      fail(Status::argument, "tensor ", Quoted{spec.name}, " has ", spec.param_format,
           " parameters, not ", params.format);
    }
    expected += spec.size;
  }
  if (count != expected)
    fail(Status::argument, "n is ", count, ", but there are ", expected, " parameters");
  const std::size_t bytes = count * size_of(params.format);
  if (out != params.data && overlap(params.data, bytes, out, bytes)) {
    fail(Status::argument, "out must be params itself or not overlap it");
  }
}

void Optimizer::evaluate(std::size_t tensor, const Array &params, void *out,
                         std::size_t count) const {
  check_evaluate(tensor, params, out, count);
  const auto [first, last] = range_of(model_, tensor);
  std::size_t offset = 0;
  for (std::size_t index = first; index < last; ++index) {
    const Tensor &held = store_.tensors()[index];
    const std::size_t start = offset + held.storage.first;
    offset += model_.tensors()[index].size;
    if (held.size == 0) continue;
    optstep::evaluate(kernels(), team(), held, model_.group_of(index).rule(), params.at(start),
                      Array{out, params.format}.at(start));
  }
}

void Optimizer::sync_params(std::size_t tensor) {
  stepper_.require_no_updates("sync parameters");
  const auto [first, last] = range_of(model_, tensor);
  for (std::size_t index = first; index < last; ++index) store_.forget_weights(model_, index);
}

void Optimizer::reset_tensor(std::size_t tensor) {
  stepper_.require_no_updates("reset a tensor");
  model_.check_tensor(tensor);
  store_.reset(model_, tensor);
}

void Optimizer::reset() noexcept {
  store_.reset(model_);
  stepper_.reset(settings_);
}

}  // namespace optstep
