#include "optimizer.hpp"

#include <memory>
#include <utility>

#include "rules/registry.hpp"
#include "state/access.hpp"
#include "state/remap.hpp"
#include "state/start.hpp"
#include "state/weights.hpp"

namespace optstep {
namespace {

// The numbers of the tensors that `tensor` stands for.
std::pair<std::size_t, std::size_t> range_of(const Model &model, std::size_t tensor) {
  if (tensor == kAllTensors) return {0, model.tensors().size()};
  model.check_tensor(tensor);
  return {tensor, tensor + 1};
}

}  // namespace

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
  Runtime runtime{&choose_kernels(), std::move(collective)};
  model.check_complete(settings);
  Store store(model, settings, runtime.store_setup(settings, Store::Pages::touch));
  return {std::move(runtime),
          std::move(model),
          settings,
          std::move(store),
          {.loss_scale = {settings["loss_scale"],
                          static_cast<std::uint64_t>(settings["loss_scale_good_steps"])}},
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
  model.add_group(Model::new_group("default", find_rule(rule), of_group));
  model.add_tensor({.name = "params", .shape = {&size, 1}});
  return create(std::move(model), of_handle);
}

Optimizer::Optimizer(Runtime runtime, Model model, const Settings &settings, Store store,
                     Progress progress, Notes notes)
    : runtime_(std::move(runtime)),
      model_(std::move(model)),
      settings_(settings),
      store_(std::move(store)),
      external_(settings["external_state"] != 0 ? std::make_unique<ExternalState>(model_, store_)
                                                : nullptr),
      stepper_(model_, settings_, store_, std::move(progress)),
      notes_(std::move(notes)) {}

void Optimizer::step(float *params, const float *grads, std::size_t size) {
  if (size != model_.elements()) {
    fail(Status::argument, "n is ", size, ", but the handle has ", model_.elements(),
         " parameters");
  }
  if (external_)
    fail(Status::unsupported, "opt_step cannot be given external_state; call opt_step_tensors");
  if (grads == nullptr && size != 0 && !progress().accumulator.is_pending()) {
    fail(Status::argument, "grads is NULL, and no gradient has been accumulated");
  }
  const Buffers buffers{params, size, grads, size};
  step({&buffers, 1, kShortBuffersBytes});
}

void Optimizer::set(const char *group, std::string_view name, double value) {
  stepper_.require_no_updates("set an option");
  if (const auto option = find_option(Settings::options, name); option && group == nullptr) {
    if (name == "loss") return stepper_.set_loss(value);
    if (runtime_.collective && name == "threads" && value == 0)
      value = runtime_.collective->threads();
    Settings changed = settings_;
    changed.set(*option, value);
    model_.check_settings(changed);
    if (name == "threads") store_.reserve_scratch(runtime_.team(changed));
    settings_ = changed;
    if (name == "loss_scale") stepper_.set_loss_scale(value);
    if (name == "loss_scale_good_steps") stepper_.set_good_steps(static_cast<std::uint64_t>(value));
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
  if (name == "loss") return progress().loss;
  if (name == "converged") return stepper_.has_converged(context()) ? 1 : 0;
  if (name == "state_bytes") return static_cast<double>(store_.state_bytes());
  if (name == "loss_scale") return progress().loss_scale.value;
  if (name == "loss_scale_good_steps") return static_cast<double>(progress().loss_scale.good_steps);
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

void Optimizer::set_pool(const std::optional<ParallelFor> &pool) {
  stepper_.require_no_updates("change the threads");
  Runtime changed = runtime_;
  changed.pool = pool;
  store_.reserve_scratch(changed.team(settings_));
  runtime_.pool = pool;
}

Layout Optimizer::list_state(std::size_t tensor) const {
  require_state(tensor);
  return optstep::list_state(model_, store_, tensor);
}

void Optimizer::read_state(std::size_t tensor, std::string_view name, const Array &out,
                           std::size_t count) const {
  require_state(tensor);
  optstep::read_state(model_, store_, tensor, name, out, count);
}

void Optimizer::write_state(std::size_t tensor, std::string_view name, const Array &values,
                            std::size_t count) {
  stepper_.require_no_updates("write state");
  require_state(tensor);
  optstep::write_state(model_, store_, tensor, name, values, count);
}

void Optimizer::check_evaluate(std::size_t tensor, const Array &params, void *out,
                               std::size_t count) const {
  const auto [first, last] = range_of(model_, tensor);
  require_state(tensor);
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
    const Group &group = model_.group_of(index);
    void *weights = Array{out, params.format}.at(start);
    optstep::evaluate(kernels(), team(), held, group.rule(), params.at(start), weights);
    if (group.is_bounded()) confine(kernels(), team(), held, group.box(), weights);
  }
}

void Optimizer::sync_params(std::size_t tensor) {
  stepper_.require_no_updates("sync parameters");
  require_state(tensor);
  const auto [first, last] = range_of(model_, tensor);
  for (std::size_t index = first; index < last; ++index) store_.forget_weights(model_, index);
}

void Optimizer::reset_tensor(std::size_t tensor) {
  stepper_.require_no_updates("reset a tensor");
  model_.check_tensor(tensor);
  require_state(tensor);
  store_.reset(model_, tensor);
}

void Optimizer::reset() {
  require_state(kAllTensors);
  store_.reset(model_);
  stepper_.reset(settings_);
}

void Optimizer::require_external() const {
  if (!external_)
    fail(Status::unsupported, "the handle owns its state; create it with external_state 1");
}

void Optimizer::require_state(std::size_t tensor) const {
  if (!external_) return;
  const auto [first, last] = range_of(model_, tensor);
  for (std::size_t index = first; index < last; ++index)
    external_->require(index, model_.tensors()[index].group);
}

void Optimizer::init_state(std::size_t tensor, BufferList entry) const {
  require_external();
  model_.check_tensor(tensor);
  if (entry[0].state_count == 0 && entry[0].group_state_count == 0)
    fail(Status::argument, "the entry has neither state nor group_state");
  const Loan loan(*this, entry, Use::none, tensor, ExternalState::Contents::garbage);
  external_->initialize(kernels());
}

void Optimizer::require_changeable() const {
  require_between_steps("change the model");
  if (runtime_.collective)
    fail(Status::unsupported,
         "a sharded handle's model is fixed; save, and load into a new handle");
  if (external_ && external_->is_borrowed())
    fail(Status::sequence, "cannot change the model inside opt_with_state");
}

void Optimizer::change_model(const std::function<void(Model &)> &change) {
  require_changeable();
  Model model = model_;
  change(model);
  model.check_complete(settings_);
  const Store::Predecessor old{model_, store_};
  Store store(model, settings_, runtime_.store_setup(settings_, Store::Pages::touch), &old);

  Progress kept = progress();
  kept.accumulator = kept.accumulator.renumbered(model_, model);
  *this =
      Optimizer(runtime_, std::move(model), settings_, std::move(store), std::move(kept), notes_);
}

void Optimizer::remap_rows(std::size_t tensor, std::span<const std::int64_t> sources,
                           const Buffers &before, const Buffers &after) {
  require_changeable();
  TensorSpec spec = model_.resized(tensor, sources.size());
  spec.require(!progress().accumulator.has(tensor), Status::sequence,
               "it has an accumulated gradient; step or discard first");
  spec.require(after.params == nullptr ||
                   (after.param_count == spec.size && after.param_format == spec.param_format),
               Status::argument, "after->params must be ", spec.size, " of ", spec.param_format,
               ", not ", after.param_count, " of ", after.param_format);
  if (before.state_count != 0 || after.state_count != 0) require_external();
  const Loan loan(*this, {&before, 1}, Use::none, tensor);
  require_state(tensor);

  const Layout old_layout = store_.layout(model_, tensor);
  const Layout layout = store_.layout(spec, model_.group_of(tensor));
  Tensor resized = store_.new_tensor(spec, model_.group_of(tensor), team());
  RowRemap remap({model_.tensors()[tensor], old_layout, store_.tensors()[tensor].state()},
                 {spec, layout, resized.state()}, sources, after.params);
  std::optional<LentArrays> lent;
  if (external_) lent = external_->successor(tensor, layout, resized.state(), after);
  stepper_.resize(tensor, spec);

  if (lent) {
    clear(layout, resized.state());
    start(kernels(), layout, resized.state());
  }
  remap.apply(kernels(), team());
  store_.replace_tensor(model_, tensor, std::move(resized));
  model_.replace_tensor(tensor, std::move(spec));
  if (lent) external_->replace(tensor, std::move(*lent));
}

}  // namespace optstep
