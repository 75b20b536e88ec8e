#include "robustness/random_calls.hpp"

#include <functional>
#include <limits>
#include <optional>
#include <utility>

#include "api/builder.hpp"
#include "api/lent.hpp"
#include "robustness/choices.hpp"
#include "support/listing.hpp"
#include "support/random.hpp"

namespace optstep::test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr size_t kMostCalls = 48;  // so that a fuzzer gets through many models

void require(bool condition, const std::string &complaint) {
  if (!condition) throw std::logic_error(complaint);
}

bool tally(Tallies &tallies, const std::string &kind, const Outcome &outcome) {
  require(outcome.status != OPT_ERR_INTERNAL, kind + ": " + outcome.message);
  const bool succeeded = outcome.status == OPT_OK;
  require(succeeded == outcome.message.empty(), kind + ": the message belies the status");
  ++(succeeded ? tallies[kind].succeeded : tallies[kind].failed);
  return succeeded;
}

double some_number(Choices &choose) {
  if (choose.one_in(8)) return choose.any_double();
  return choose.among<double>({1, 0.5, 0, 2, 8, 16, 1e30, -1, kInf, NAN});
}

opt_option some_option(Choices &choose, const std::vector<opt_option_info> &known) {
  const opt_option_info option = choose.among(known);
  if (choose.one_in(32)) return {"mistyped", 1};
  if (choose.one_in(4)) return {option.name, some_number(choose)};
  const double modest = (option.flags & OPT_OPTION_INTEGER) != 0 ? 1 : 0.5;
  return {option.name, choose.among<double>({modest, modest, modest, option.min, option.max})};
}

Options some_options(Choices &choose, const std::vector<opt_option_info> &known) {
  Options options(choose.below(4));
  for (opt_option &option : options) option = some_option(choose, known);
  return options;
}

Tensor some_tensor(Choices &choose) {
  Tensor tensor{std::string(choose.one_in(32) ? 0 : 1, static_cast<char>('a' + choose.below(32)))};
  tensor.shape.resize(choose.among<size_t>({2, 2, 2, 1, 0, 3}));
  for (size_t &extent : tensor.shape) extent = choose.below(6);
  if (choose.one_in(8)) tensor.shape.push_back(67);
  if (choose.one_in(32)) tensor.shape.resize(choose.below(11), 1);
  if (choose.one_in(32)) tensor.shape.push_back(SIZE_MAX);
  const auto some_type = [&] { return static_cast<opt_type>(choose.count(4)); };
  tensor.param_type = some_type();
  tensor.grad_type = choose.one_in(4) ? some_type() : tensor.param_type;
  tensor.layout = static_cast<opt_layout>(choose.count(2));
  if (choose.one_in(4)) tensor.max_sparse_rows = choose.count(8);
  return tensor;
}

opt_tensor described(const Tensor &tensor, const char *group = nullptr) {
  return {tensor.name.c_str(), group,
          tensor.shape.data(), tensor.shape.size(),
          tensor.param_type,   tensor.grad_type,
          tensor.layout,       tensor.max_sparse_rows};
}

// Returns what the builder accepted, which must build just as if nothing else had been offered.
std::optional<Model> some_model(Choices &choose, Tallies &tallies) {
  static const std::vector<std::string> rules = stochastic_rules();
  const Builder builder = new_builder();
  Model model;
  for (size_t groups = 1 + choose.below(3); groups > 0; --groups) {
    Group group{std::to_string(choose.below(8)),
                choose.one_in(4) ? choose.among({"sgd", "adam", "adagrad"}) : choose.among(rules)};
    group.options = some_options(choose, group_options(group.rule));
    if (tally(tallies, "add_group", add_group(builder, group.name, group.rule, group.options))) {
      model.groups.push_back(group);
    }
    for (size_t tensors = 1 + choose.below(3); tensors > 0; --tensors) {
      const Tensor tensor = some_tensor(choose);
      const Outcome added = add_tensor(builder, described(tensor));
      if (tally(tallies, "add_tensor", added)) model.groups.back().tensors.push_back(tensor);
    }
  }
  model.options = some_options(choose, handle_options());
  // Caller::step_externally has the use of this one.
  std::erase_if(model.options, [](const opt_option &option) {
    return option.name == std::string_view("external_state");
  });
  for (const char *feature : {"accumulate", "dynamic_loss_scale"}) {
    if (choose.one_in(3)) model.options.push_back({feature, 1});
  }
  opt_optimizer *opt = nullptr;
  const Outcome built =
      call(opt_builder_build, builder.get(), model.options.data(), model.options.size(), &opt);
  opt_destroy(opt);
  require(built.message == try_build(model).message, "a failed call changed the builder");
  if (!tally(tallies, "build", built)) return std::nullopt;
  return model;
}

opt_segment some_segment(Choices &choose) {
  auto segment = choose.among<opt_segment>({
      {.curve = "constant"},
      {.curve = "warmup", .to = 1},
      {.curve = "linear", .to = 0.5},
      {.curve = "cosine"},
      {.curve = "polynomial", .power = some_number(choose)},
      {.curve = "exponential", .factor = some_number(choose)},
      {.curve = "step", .factor = 0.5, .period = choose.count(4)},
      {.curve = "inverse_sqrt", .period = choose.count(4)},
  });
  segment.steps = choose.count(5);
  segment.from = choose.one_in(4) ? some_number(choose) : 1;
  segment.restarts = choose.count(3);
  if (choose.one_in(4)) segment.growth = choose.count(4);
  return segment;
}

void run_backwards(void * /*context*/, size_t tasks, opt_task task, void *data) {
  while (tasks > 0) task(data, --tasks);
}

// One handle, and the calls that can be made on it. Equal choices make equal calls.
class Caller {
 public:
  // A twin takes an ordinary step where the other lends the state to another handle.
  Caller(const Model &model, Choices choices, bool is_twin)
      : run_(model), choose_(choices), is_twin_(is_twin) {}

  const Choices &choices() const { return choose_; }
  void skip_to(const Choices &choices) { choose_ = choices; }
  State snapshot() const { return run_.snapshot(); }

  // Goes on in a new handle, by way of a checkpoint.
  Outcome resume() {
    const std::vector<uint8_t> bytes = run_.checkpoint();
    if (bytes.empty()) return {};
    run_.handle = built_from(bytes, false);
    return load(bytes, 0);
  }

  std::pair<const char *, Outcome> call_something() {
    opt_optimizer *opt = run_.raw();
    const size_t tensor = choose_.count(run_.tensors.size());
    const Group group = choose_.among(run_.model.groups);
    const char *group_name = choose_.one_in(2) ? group.name.c_str() : nullptr;
    switch (choose_.below(28)) {
      case 0:
      case 1:
      case 2:
        return {"step", run_.handle.step(some_buffers())};
      case 3:
        return {"accumulate", run_.accumulate(some_buffers(), some_number(choose_))};
      case 4:
      case 5:
        return {"measure", part(opt_measure, tensor)};
      case 6:
      case 7:
        return {"update", part(opt_update, tensor)};
      case 8:
      case 9:
        return {"finish", run_.finish()};
      case 10:
        return {"discard", call(opt_discard, opt)};
      case 11:
        return {"set", set(group_options(group.rule), group_name)};
      case 12:
        return {"set", set(handle_options(), nullptr)};
      case 13:
        return {"set_schedule", schedule(group_name)};
      case 14:
        return {"set_step", call(opt_set_step, opt, choose_.count(9))};
      case 15:
        return {"write_state", write_some_state()};
      case 16:
        return {"reset_tensor", call(opt_reset_tensor, opt, tensor)};
      case 17:
        return {"sync_params", call(opt_sync_params, opt, tensor)};
      case 18:
        return {"reset", call(opt_reset, choose_.one_in(4) ? nullptr : opt)};
      case 19:
        return {"load", load_first_checkpoint()};
      case 20:
        return {"add_group", add_some_group()};
      case 21:
        return {"add_tensors", add_some_tensor(group_name)};
      case 22:
        return {"remove_tensors", remove_tensor(tensor)};
      case 23:
        return {"remove_group",
                remove_group(choose_.one_in(2) ? group.name : run_.model.groups.back().name)};
      case 24:
        return {"remap_rows", remap_some_rows()};
      case 25:
        return {"set_parallel_for",
                call(opt_set_parallel_for, opt, run_backwards, nullptr, choose_.below(4))};
      case 26:
        return {"step_externally", step_externally()};
      default:
        return {"step", run_.step_accumulated()};
    }
  }

 private:
  // With the options that no checkpoint holds.
  Handle built_from(const std::vector<uint8_t> &bytes, bool is_external) const {
    Options options{{"external_state", is_external ? 1.0 : 0.0}};
    for (const char *kept : {"threads", "check_finite", "accumulate"})
      options.push_back({kept, run_.handle.get(kept)});
    return Handle(
        Model{.options = options}, [&](const opt_builder *, const opt_option *given, size_t count,
                                       opt_optimizer **out, opt_error *error) {
          const Builder builder = new_builder();
          call(opt_builder_read_memory, builder.get(), bytes.data(), bytes.size()).or_throw();
          return opt_builder_build(builder.get(), given, count, out, error);
        });
  }

  Outcome step_externally() {
    std::vector<opt_buffers> entries = some_buffers();
    const bool spoils = choose_.one_in(4);
    const std::vector<uint8_t> bytes = run_.checkpoint();
    if (is_twin_ || bytes.empty() || entries.size() != run_.tensors.size())
      return run_.handle.step(entries);

    const Handle external = built_from(bytes, true);
    test::load(external, bytes, {}, OPT_LOAD_HANDLE_ONLY).or_throw();
    const Builder builder = new_builder();
    call(opt_builder_read_memory, builder.get(), bytes.data(), bytes.size()).or_throw();
    std::vector<StateArrays> states(entries.size());
    std::map<std::string, StateArrays> groups;
    std::vector<opt_buffers> state_only(entries.size());
    for (size_t i = 0; i < entries.size(); ++i) {
      opt_tensor tensor;
      call(opt_builder_tensor_at, builder.get(), i, &tensor, sizeof tensor).or_throw();
      states[i] = {external.raw(), i, OPT_OF_TENSOR};
      StateArrays &group =
          groups.try_emplace(tensor.group, external.raw(), i, OPT_OF_GROUP).first->second;
      for (opt_buffers *entry : {&state_only[i], &entries[i]}) lend(states[i], group, *entry);
      call(opt_init_state, external.raw(), i, &state_only[i], kBuffersSize).or_throw();
    }
    test::load(external, bytes, state_only).or_throw();

    if (spoils) ++states.back().list.back().bytes;
    Outcome outcome =
        call(opt_step_tensors, external.raw(), entries.data(), entries.size(), kBuffersSize);
    if (outcome.status == OPT_OK) load(save(external, state_only), 0).or_throw();
    return outcome;
  }

  Outcome add_some_group() {
    const Group group{std::to_string(choose_.below(12)),
                      choose_.among({"adam", "prodigy", "lamb"})};
    Outcome outcome =
        call(opt_add_group, run_.raw(), group.name.c_str(), group.rule.c_str(), nullptr, 0);
    if (outcome.status == OPT_OK) run_.model.groups.push_back(group);
    return outcome;
  }

  Outcome remove_group(std::string name) {
    Outcome outcome = call(opt_remove_group, run_.raw(), name.c_str());
    if (outcome.status == OPT_OK)
      std::erase_if(run_.model.groups,
                    [name = std::move(name)](const Group &group) { return group.name == name; });
    return outcome;
  }

  Outcome add_some_tensor(const char *group) {
    const Tensor tensor = some_tensor(choose_);
    const opt_tensor given = described(tensor, group);
    Outcome outcome = call(opt_add_tensors, run_.raw(), &given, 1, sizeof given);
    if (outcome.status != OPT_OK) return outcome;
    run_.tensors.push_back(tensor);
    run_.params.emplace_back(tensor.param_type, tensor.size(), 0.5);
    run_.draw(0);
    return outcome;
  }

  Outcome remove_tensor(size_t tensor) {
    Outcome outcome = call(opt_remove_tensors, run_.raw(), &tensor, 1);
    if (outcome.status != OPT_OK) return outcome;
    run_.tensors.erase(run_.tensors.begin() + tensor);
    run_.params.erase(run_.params.begin() + tensor);
    run_.draw(0);
    return outcome;
  }

  Outcome remap_some_rows() {
    const size_t index = choose_.below(run_.tensors.size());
    std::vector<int64_t> sources(choose_.below(7));
    for (int64_t &source : sources) source = static_cast<int64_t>(choose_.count(3) - 1);
    Tensor tensor = run_.tensors[index];
    if (!tensor.shape.empty())
      (tensor.layout == OPT_ROW_MAJOR ? tensor.shape.front() : tensor.shape.back()) =
          sources.size();
    Array params(tensor.param_type, tensor.size(), 0.25);
    const opt_buffers after{
        .params = params.data(), .param_count = params.size(), .param_type = params.type()};
    Outcome outcome = call(opt_remap_rows, run_.raw(), index, sources.data(), sources.size(),
                           nullptr, choose_.one_in(4) ? nullptr : &after, kBuffersSize);
    if (outcome.status != OPT_OK) return outcome;
    run_.tensors[index] = tensor;
    run_.params[index] = params;
    run_.draw(0);
    return outcome;
  }

  std::vector<opt_buffers> some_buffers() {
    run_.draw(choose_.below(4));
    rows_.assign(run_.tensors.size(), {});
    std::vector<opt_buffers> entries = run_.buffers();
    for (size_t i = 0; i < entries.size(); ++i) {
      if (choose_.one_in(run_.tensors[i].max_sparse_rows > 0 ? 2 : 64)) make_sparse(i, entries[i]);
      if (entries[i].grad_count > 0 && choose_.one_in(8)) {
        run_.grads[i].set(entries[i].grad_count - 1, some_number(choose_));
      }
      if (choose_.one_in(8)) entries[i].grads = nullptr;
    }
    if (choose_.one_in(8)) spoil(entries);
    return entries;
  }

  void make_sparse(size_t index, opt_buffers &entry) {
    const Tensor &tensor = run_.tensors[index];
    if (tensor.shape.empty() || tensor.size() == 0) return;
    const size_t height = tensor.layout == OPT_ROW_MAJOR ? tensor.shape[0] : tensor.shape.back();
    std::vector<int64_t> &rows = rows_[index];
    rows.resize(1 + choose_.below(4));
    for (int64_t &row : rows) row = static_cast<int64_t>(choose_.count(height));
    run_.grads[index] =
        Array(tensor.grad_type, random_doubles(tensor.size() / height * rows.size(), 1));
    entry = buffers(run_.params[index], run_.grads[index]);
    entry.rows = rows.data();
    entry.row_count = rows.size();
    if (!choose_.one_in(3)) return;
    run_.grads[index] = Array(tensor.grad_type, random_doubles(tensor.size(), 1));
    entry.grads = run_.grads[index].data();
    entry.grad_count = tensor.size();
    entry.flags = OPT_GRADS_FULL_SIZE;
  }

  // In ways that the library can notice: it cannot know how much memory a pointer has behind it.
  void spoil(std::vector<opt_buffers> &entries) {
    opt_buffers &entry = entries[choose_.below(entries.size())];
    switch (choose_.below(5)) {
      case 0:
        entry.params = nullptr;
        break;
      case 1:
        entry.param_count = SIZE_MAX;
        break;
      case 2:
        entry.grad_count = SIZE_MAX;
        break;
      case 3:
        entry.grad_type ^= 1;
        break;
      default:
        entries.emplace_back();
    }
  }

  Outcome part(decltype(&opt_measure) function, size_t tensor) {
    const std::vector<opt_buffers> entries = some_buffers();
    return call(function, run_.raw(), tensor, &entries[tensor % entries.size()], kBuffersSize);
  }

  Outcome set(const std::vector<opt_option_info> &known, const char *group) {
    const opt_option option = some_option(choose_, known);
    return run_.handle.set(option.name, option.value, group);
  }

  Outcome schedule(const char *group) {
    std::vector<opt_segment> segments(choose_.below(4));
    for (opt_segment &segment : segments) segment = some_segment(choose_);
    const char *name = choose_.among({"lr", "weight_decay", "momentum", "beta1"});
    return set_schedule(run_.handle, name, segments, static_cast<int64_t>(choose_.count(4)), group);
  }

  Outcome write_some_state() {
    const size_t tensor = choose_.below(run_.tensors.size());
    State state = run_.handle.state(tensor);
    auto &[name, values] = *std::next(state.begin(), choose_.below(state.size()));
    std::fill(values.begin(), values.end(), 3);
    if (!values.empty()) values.back() = some_number(choose_);
    return write_state(run_.handle, tensor, name, values);
  }

  Outcome load(const std::vector<uint8_t> &bytes, uint32_t flags) {
    return call(opt_load_memory, run_.raw(), bytes.data(), bytes.size(), flags, nullptr, 0, 0,
                nullptr);
  }

  Outcome load_first_checkpoint() {
    std::vector<uint8_t> bytes = first_checkpoint_;
    if (choose_.one_in(2)) bytes[(bytes.size() - 1) * choose_.below(256) / 255] ^= 1;
    return load(bytes, choose_.count(8));
  }

  Training run_;
  Choices choose_;
  bool is_twin_;
  std::vector<uint8_t> first_checkpoint_ = run_.checkpoint();
  std::vector<std::vector<int64_t>> rows_;
};

}  // namespace

// A twin is spared the calls that fail, so even a trace that cannot be read shows in the end.
// It also moves to a new handle now and then, which shows anything that a checkpoint leaves out.
void make_random_calls(std::span<const uint8_t> bytes, Tallies &tallies) {
  Choices choose(bytes);
  const std::optional<Model> model = some_model(choose, tallies);
  if (!model) return;
  Caller caller(*model, choose, false);
  Caller twin(*model, choose, true);
  std::string history;
  for (size_t calls = 1; calls <= kMostCalls && !caller.choices().exhausted(); ++calls) {
    const auto [kind, outcome] = caller.call_something();
    history += std::string(kind) + ": " + outcome.message + "\n";
    if (tally(tallies, kind, outcome)) {
      require(twin.call_something().second.status == OPT_OK, history + "but the twin failed");
    }
    twin.skip_to(caller.choices());
    if (calls % 8 == 0) {
      const Outcome resumed = twin.resume();
      require(resumed.status == OPT_OK, history + "resume: " + resumed.message);
    }
    const testing::AssertionResult same = same_bits(caller.snapshot(), twin.snapshot());
    if (!same) throw std::logic_error(history + same.message());
  }
}

}  // namespace optstep::test
