#include "shard/consistency.hpp"

#include <algorithm>
#include <string>
#include <type_traits>

#include "base/hash.hpp"

namespace optstep {
namespace {

// A description is a series of calls fact(value, words...), where the words say whose value it is.
class Fingerprint {
 public:
  template <class Value, class... Words>
  void operator()(const Value &value, const Words &.../*words*/) {
    if constexpr (std::is_convertible_v<Value, std::string_view>) {
      const std::string_view text = value;
      hash_ = XXH3_64bits_withSeed(text.data(), text.size(), hash_);
    } else {
      hash_ = XXH3_64bits_withSeed(&value, sizeof value, hash_);
    }
  }
  [[nodiscard]] std::uint64_t hash() const { return hash_; }

 private:
  std::uint64_t hash_ = 0;
};

// Each fact ends in a NUL, which no name holds.
template <class Describe>
std::string in_words(const Describe &describe) {
  std::string text;
  describe([&](const auto &value, const auto &...words) {
    text += concatenate(words..., " is ", value) + '\0';
  });
  return text;
}

template <class Describe>
void require_same(Consensus &consensus, const Describe &describe) {
  Fingerprint fingerprint;
  describe(fingerprint);
  if (consensus.vote(fingerprint.hash())) return;

  std::string own;
  consensus.together([&] { own = in_words(describe); });
  const std::string first = consensus.announce(own);
  consensus.together([&] {
    if (own == first) return;
    const std::size_t at = std::ranges::mismatch(own, first).in1 - own.begin();
    const std::size_t start = std::string_view(own).substr(0, at).rfind('\0') + 1;
    fail(Status::mismatch, own.c_str() + start, ", but on rank 0 ", first.c_str() + start);
  });
  fail(Status::mismatch, "the ranks' handles differ");
}

template <class Fact>
void describe_schedule(const Group &group, std::size_t option, Fact &fact) {
  const auto part = [&](const auto &value, const auto &...words) {
    fact(value, words..., " in the schedule of ", group.rule().options[option].name, " of group ",
         Quoted{group.name()});
  };
  const Schedule *schedule = group.schedule(option).get();
  part(schedule == nullptr ? 0 : schedule->segments().size(), "the number of segments");
  if (schedule == nullptr) return;
  part(schedule->start(), "start");
  for (const Segment &segment : schedule->segments()) {
    part(name_of(segment.curve), "curve");
    for_each_field(segment, [&](const char *name, const auto &value) { part(value, name); });
  }
}

template <class Fact>
void describe_options(const Optimizer &optimizer, Fact &fact) {
  for (std::size_t i = 0; i < Settings::options.size(); ++i) {
    if (i == Settings::Name("threads").index) continue;
    fact(optimizer.settings().values()[i], Settings::options.at(i).name);
  }
  for (const Group &group : optimizer.model().groups()) {
    const OptionTable options = group.rule().options;
    for (std::size_t i = 0; i < options.size(); ++i) {
      fact(group.values()[i], options[i].name, " of group ", Quoted{group.name()});
      if (options[i].access == Access::schedulable) describe_schedule(group, i, fact);
    }
  }
}

template <class Fact>
void describe_counts(const Optimizer &optimizer, Fact &fact) {
  fact(optimizer.progress().step, "the step count");
  fact(optimizer.progress().loss_scale.value, "the loss scale in force");
  fact(optimizer.progress().loss_scale.good_steps, "the count of steps at this loss scale");
  fact(optimizer.progress().accumulator.weight, "the accumulated weight");
  // Numbers that the caller keeps are at hand only while they are lent.
  if (const ExternalState *external = optimizer.context().external;
      external != nullptr && !external->has(0))
    return;
  const Model &model = optimizer.model();
  const auto rule_numbers = [&](const RuleInfo &rule, const StateRef &state, const char *kind,
                                const Quoted &name) {
    for (std::size_t i = 0; i < rule.numbers.size(); ++i)
      fact(state.numbers[kFirstNumber + i], rule.numbers[i].name, kind, name);
  };
  for (std::size_t i = 0; i < model.tensors().size(); ++i) {
    const StateRef &state = optimizer.store().tensors()[i].state();
    const Quoted name{model.tensors()[i].name};
    fact(state.numbers[kStep], "step of tensor ", name);
    fact(state.numbers[kAverageCount], "average_count of tensor ", name);
    fact(state.numbers[kAverageLag], "average_lag of tensor ", name);
    fact(state.unfilled(), "the mask of weight copies to be taken of tensor ", name);
    rule_numbers(model.group_of(i).rule(), state, " of tensor ", name);
  }
  for (std::size_t i = 0; i < model.groups().size(); ++i) {
    const Group &group = model.groups()[i];
    rule_numbers(group.rule(), optimizer.store().group_state(i), " of group ", {group.name()});
  }
}

}  // namespace

void require_same_model(Consensus &consensus, const Model &model) {
  require_same(consensus, [&](auto &&fact) {
    fact(model.groups().size(), "the number of groups");
    fact(model.tensors().size(), "the number of tensors");
    for (const Group &group : model.groups()) {
      fact(group.name(), "a group's name");
      fact(group.rule().name, "the rule of group ", Quoted{group.name()});
    }
    for (const TensorSpec &spec : model.tensors()) {
      const Quoted name{spec.name};
      fact(spec.name, "a tensor's name");
      fact(model.groups()[spec.group].name(), "the group of tensor ", name);
      fact(spec.is_column_major ? "column-major" : "row-major", "tensor ", name);
      fact(spec.shape.size(), "the number of dimensions of tensor ", name);
      for (const std::size_t extent : spec.shape) fact(extent, "an extent of tensor ", name);
      fact(spec.param_format, "param_type of tensor ", name);
      fact(spec.grad_format, "grad_type of tensor ", name);
    }
  });
}

void require_same_call(Consensus &consensus, const Optimizer &optimizer, std::string_view call,
                       std::initializer_list<Argument> arguments) {
  require_same(consensus, [&](auto &&fact) {
    fact(call, "the call");
    for (const Argument &argument : arguments) {
      std::visit([&](const auto &value) { fact(value, argument.name); }, argument.value);
    }
    describe_options(optimizer, fact);
    describe_counts(optimizer, fact);
  });
}

}  // namespace optstep
