// The one loop around every rule: it loads, clips, decays, calls the rule, averages and stores.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <tuple>
#include <type_traits>
#include <utility>

#include "model/state_spec.hpp"
#include "simd/element.hpp"
#include "simd/kernels.hpp"
#include "simd/modifiers.hpp"
#include "simd/stream.hpp"
#include "simd/weights.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

enum class Pass { update, terms, agreement, gradient, evaluate };

// The formats that one instance of the driver serves. StateBits is the OR of the widths.
template <class T, FormatSet Params, FormatSet Grads, int StateBits,
          Master TheMaster = Master::never>
struct Variant {
  using Real = T;
  static constexpr FormatSet kParams = Params;
  static constexpr FormatSet kGrads = Grads;
  static constexpr Master kHasMaster = TheMaster;
  static constexpr bool kRounds = Params != set_of(kFormatOf<T>) || StateBits != 32;

  static constexpr unsigned kNoiseBits = (StateBits & 8) != 0 ? kCodeDrops : kBf16Drops;

  static constexpr FormatSet formats_of(const Slot &slot) {
    if (sizeof(T) == 8) return set_of(Format::f64);
    FormatSet set = 0;
    for (const int bits : {8, 16, 32}) {
      if ((StateBits & bits) != 0) set |= set_of(slot.format(bits));
    }
    return set;
  }

  static constexpr bool serves(const Formats &formats) {
    return (Params & set_of(formats.param)) != 0 && (Grads & set_of(formats.grad)) != 0 &&
           (StateBits & formats.state_bits) != 0 &&
           TheMaster != (formats.master ? Master::never : Master::always);
  }
};

// In place of a fixed set of features: the loop tests for each.
inline constexpr Features kAnyFeatures = ~0U;

// A set of slots, from whether each is in it.
consteval std::uint64_t bits_of(std::initializer_list<bool> flags) {
  std::uint64_t bits = 0;
  for (unsigned s = 0; const bool flag : flags) bits |= std::uint64_t{flag} << s++;
  return bits;
}

// The streamed slots of a matrix whose options call for no others.
template <class R>
inline constexpr std::uint64_t kUsualSlots = [] {
  std::uint64_t bits = 0;
  for (std::size_t s = 0; s < R::slots.size(); ++s) {
    const Slot &slot = R::slots[s];
    if (slot.is_streamed() && slot.with == nullptr && slot.rank != Slot::Rank::vector)
      bits |= std::uint64_t{1} << s;
  }
  return bits;
}();

template <class R, class Form, Pass ThePass, Features Fixed = kAnyFeatures,
          class Slots = std::make_index_sequence<R::slots.size()>>
class Driver;

template <class R, class Form, Pass ThePass, Features Fixed, std::size_t... S>
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it lives in registers
class Driver<R, Form, ThePass, Fixed, std::index_sequence<S...>> {
  using T = Form::Real;
  using V = Vec<T>;
  using Scalars = R::template Scalars<V>;
  using State = Element<V, sizeof...(S)>;
  using Noise = BlockNoise<Form::kNoiseBits>;
  using Pending = std::array<PendingBlock, sizeof...(S)>;
  static constexpr std::size_t kScalars =
      std::is_empty_v<Scalars> ? 0 : sizeof(typename R::template Scalars<std::byte>);
  static constexpr bool kWrites = ThePass == Pass::update;
  static constexpr Pass kAdvancing = R::Scheme::kTermsAdvanceState ? Pass::terms : Pass::update;
  static constexpr bool kIsGeneral = Fixed == kAnyFeatures;
  static constexpr Features kImpossible =
      only_if(!kWrites || !has_option<R>("cautious"), kCautious) |
      only_if(!has_option<R>("cautious_decay"), kCautiousDecay);

  static constexpr std::uint64_t kStreamed = bits_of({R::slots[S].is_streamed()...});
  static constexpr std::uint64_t kRequired = bits_of({!R::slots[S].is_optional()...});
  static constexpr std::uint64_t kStored =
      bits_of({(ThePass == kAdvancing && !R::slots[S].is_constant)...});
  static constexpr std::size_t kFetchAhead = 1024 / sizeof(T);

 public:
  [[gnu::flatten, gnu::noinline]] static void kernel(const KernelArgs &args) {
    Pending pending;
    Driver driver(args, *args.storage, pending);
    for (std::size_t k = 0, next = 1; k < args.row_count; k = next++) {
      // Rows that are neighbours in the tensor make one sweep.
      while (next < args.row_count && args.rows[next] == args.rows[next - 1] + 1) ++next;
      const std::size_t begin = args.rows == nullptr ? args.begin : args.rows[k] * args.count;
      driver.shift_ = begin - k * args.count;
      driver.sweep(args, begin, begin + (next - k) * args.count);
    }
  }

 private:
  // Everything is copied, since a store through a caller's pointer could alias the originals.
  Driver(const KernelArgs &args, const Storage &storage, Pending &pending)
      : scalars_(broadcast(args.coefficients->in<T>(), std::make_index_sequence<kScalars>{})),
        modifiers_(*args.coefficients, storage),
        weights_(args),
        grads_(view_of(args.grads, args.grad_format)),
        slots_{SlotStream<S>(storage.slot(S), &pending[S])...},
        input_(static_cast<const T *>(args.input)),
        outputs_{static_cast<T *>(args.outputs[0]), static_cast<T *>(args.outputs[1])},
        present_(storage.present) {}

  template <std::size_t... I>
  static Scalars broadcast(const CoefficientsIn<T> &k, std::index_sequence<I...> /*indices*/) {
    return {V(k.rule[I])...};
  }

  [[nodiscard]] std::uint64_t present() const {
    return (Fixed & kOtherSlots) != 0 ? present_ : kUsualSlots<R>;
  }

  // Whether the tensor has slot s, and it is one of these. The constants are tested apart, or GCC
  // would keep a mask of each in a register.
  [[nodiscard]] bool has_slot(std::size_t s, std::uint64_t among = kStreamed) const {
    const std::uint64_t bit = std::uint64_t{1} << s;
    return (kStreamed & among & bit) != 0 && ((kRequired & bit) != 0 || (present() & bit) != 0);
  }

  void sweep(const KernelArgs &args, std::size_t begin, std::size_t end) {
    if constexpr (!Form::kRounds) {
      visit_range(begin, end, end, Noise(0));
    } else {
      // A hash depends on the seed, the step, the tensor's name and the block's index alone.
      const std::uint64_t key = combine(combine(args.storage->name_hash, args.coefficients->seed),
                                        args.coefficients->step);
      const std::size_t first_block = args.storage->first / kBlock;
      for_each_block(begin, end, [&](std::size_t block, std::size_t from, std::size_t to) {
        ((has_slot(S) ? std::get<S>(slots_).open(block) : void()), ...);
        visit_range(from, to, end, Noise(combine(key, first_block + block)));
        ((kWrites && has_slot(S) ? std::get<S>(slots_).close(block, to - from) : void()), ...);
      });
    }
  }

  void visit_range(std::size_t from, std::size_t to, std::size_t sweep_end, const Noise &noise) {
    for_each_vector<T>(from, to, [&](std::size_t i, auto extent) {
      if (kWrites && i + kFetchAhead < sweep_end) {
        weights_.prefetch(i + kFetchAhead);
        // Kernels that round have no cycles to spare for the gradient.
        if (!Form::kRounds) grads_.template prefetch<Intent::read>(i + kFetchAhead - shift_);
      }
      this->visit_vector(i, extent, noise);
    });
  }

  template <class Extent>
  void visit_vector(std::size_t i, Extent extent, const Noise &noise) {
    State e{.p = weights_.load(i, extent),
            .g = V(0),
            .input = V(0),
            .state = {(has_slot(S) ? std::get<S>(slots_).load(i, extent) : V(0))...},
            .present = present(),
            .dither = modifiers_.dither()};
    const std::size_t in_call = i - shift_;
    if constexpr (ThePass != Pass::evaluate) {
      e.g = grads_.load(in_call, extent);
      if constexpr (Form::kParams == kCallerFormats<float>) {
        if (!grads_.is(Format::bf16) && !weights_.are(Format::f32)) e.g = without_payload(e.g);
      }
      e.g = modifiers_.adjusted(e.g, e.p);
    }
    if constexpr (R::Scheme::kSuppliesInput) {
      if (input_ != nullptr) e.input = V::load(input_ + in_call);
    }

    if constexpr (ThePass == Pass::update) {
      apply_rule(e);
      weights_.store(i, e.p, e.g, extent, noise.at(i));
      store_state(i, e, extent, noise.at(i));
      if (modifiers_.has(kAverages)) [[unlikely]]
        modifiers_.average(i, evaluate(e), extent);
    } else if constexpr (ThePass == Pass::terms) {
      const Terms<V> terms = R::terms(scalars_, e);
      store_state(i, e, extent, noise.at(i));
      terms[0].store(outputs_[0] + in_call);
      if (outputs_[1] != nullptr) terms[1].store(outputs_[1] + in_call);
    } else if constexpr (ThePass == Pass::agreement) {
      if_agrees(R::update(scalars_, e).direction, e.g, V(1)).store(outputs_[0] + in_call);
    } else {
      (ThePass == Pass::gradient ? e.g : evaluate(e)).store(outputs_[0] + in_call);
    }
  }

  void apply_rule(State &e) const {
    if constexpr (std::is_void_v<decltype(R::update(scalars_, e))>) {
      e.p = modifiers_.shrunk(e.p);
      R::update(scalars_, e);
    } else {
      Update<V> update = R::update(scalars_, e);  // GCC keeps a const one in memory
      e.p = modifiers_.stepped(e.p, e.g, update.rate, update.direction);
    }
    if (modifiers_.has(kBounds)) [[unlikely]] {
      const Box<V> &box = modifiers_.box();
      if constexpr (requires { R::confine(scalars_, box, e); }) R::confine(scalars_, box, e);
      e.p = box.clamp(e.p);
    }
    if constexpr (requires { R::follow(scalars_, e); }) R::follow(scalars_, e);
  }

  [[nodiscard]] V evaluate(const State &e) const {
    if constexpr (Evaluates<R>) {
      const V point = R::evaluate(modifiers_.lookback(), e);
      return modifiers_.has(kBounds) ? modifiers_.box().clamp(point) : point;
    }
    return e.p;
  }

  template <class Extent, class Rounding>
  void store_state([[maybe_unused]] std::size_t i, const State &e, [[maybe_unused]] Extent extent,
                   [[maybe_unused]] Rounding rounding) {
    ((has_slot(S, kStored) ? std::get<S>(slots_).store(i, e.state[S], extent, rounding) : void()),
     ...);
  }

  template <std::size_t I>
  using SlotStream = Stream<T, Form::formats_of(R::slots[I])>;

  Scalars scalars_;
  Modifiers<T, kIsGeneral ? 0 : Fixed, kIsGeneral ? ~kImpossible : 0> modifiers_;
  Weights<T, Form::kParams, Form::kHasMaster> weights_;
  Stream<T, Form::kGrads> grads_;
  std::tuple<SlotStream<S>...> slots_;
  const T *input_;
  std::array<T *, 2> outputs_;
  // From an element's place in the call to its place in the tensor, modulo 2^64.
  std::size_t shift_ = 0;
  std::uint64_t present_;
};

// Runs the loop that was compiled for exactly this step's features, if the rule asks for one,
// and otherwise `General`.
template <class R, class Form, Pass ThePass, Kernel General, std::size_t Path = 0>
void by_fastest_path(const KernelArgs &args) {
  // Loops that round are several times the size, so only the first is made.
  if constexpr (Path == R::fast_paths.size() || (Form::kRounds && Path == 1)) {
    General(args);
  } else if ((args.coefficients->features | only_if(args.storage->present != kUsualSlots<R>,
                                                    kOtherSlots)) == R::fast_paths[Path]) {
    Driver<R, Form, ThePass, R::fast_paths[Path]>::kernel(args);
  } else {
    by_fastest_path<R, Form, ThePass, General, Path + 1>(args);
  }
}

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
