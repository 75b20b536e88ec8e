// The one loop around every rule: it loads, clips, decays, calls the rule, averages and stores.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "model/state_spec.hpp"
#include "simd/element.hpp"
#include "simd/kernels.hpp"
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
  static constexpr Features kImpossible = only_if(!has_option<R>("cautious"), kCautious) |
                                          only_if(!has_option<R>("cautious_decay"), kCautiousDecay);
  static constexpr bool kWrites = ThePass == Pass::update;
  static constexpr Pass kAdvancing = R::Scheme::kTermsAdvanceState ? Pass::terms : Pass::update;
  static constexpr std::size_t kFetchAhead = 1024 / sizeof(T);

 public:
  [[gnu::flatten, gnu::noinline]] static void kernel(const KernelArgs &args) {
    Pending pending;
    Driver driver(args, *args.storage, args.coefficients->in<T>(), pending);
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
  Driver(const KernelArgs &args, const Storage &storage, const CoefficientsIn<T> &k,
         Pending &pending)
      : scalars_(broadcast(k, std::make_index_sequence<kScalars>{})),
        common_(k.common.template as<V>([](T x) { return V(x); })),
        dither_(dither_at<T, V>(args.coefficients->step)),
        weights_(args),
        grads_(view_of(args.grads, args.grad_format)),
        slots_{SlotStream<S>(storage.slot(S), &pending[S])...},
        average_(static_cast<T *>(storage.arrays[kAverage].data)),
        input_(static_cast<const T *>(args.input)),
        outputs_{static_cast<T *>(args.outputs[0]), static_cast<T *>(args.outputs[1])},
        present_(storage.present),
        features_(args.coefficients->features) {
    if (kWrites && has(kCautious))
      caution_gain_ = V(static_cast<T>(args.coefficients->caution_gain));
    if (has(kBounds)) {
      const auto [lower, upper] =
          args.coefficients->boxes[static_cast<std::size_t>(storage.param_format)];
      box_ = {V(static_cast<T>(lower)), V(static_cast<T>(upper))};
    }
  }

  template <std::size_t... I>
  static Scalars broadcast(const CoefficientsIn<T> &k, std::index_sequence<I...> /*indices*/) {
    return {V(k.rule[I])...};
  }

  // Whether the step has any of these.
  [[nodiscard]] bool has(Features features) const {
    return ((Fixed == kAnyFeatures ? features_ : Fixed) & ~kImpossible & features) != 0;
  }

  [[nodiscard]] std::uint64_t present() const {
    return (Fixed & kOtherSlots) != 0 ? present_ : kUsualSlots<R>;
  }

  template <std::size_t I>
  [[nodiscard]] bool has_slot() const {
    constexpr Slot slot = R::slots[I];
    if constexpr (!slot.is_streamed()) return false;
    return !slot.is_optional() || (present() >> I & 1U) != 0;
  }

  // Calls body(stream, index) for each slot that the tensor has.
  template <class Body>
  void for_each_slot([[maybe_unused]] Body body) {
    ((has_slot<S>() ? body(std::get<S>(slots_), std::integral_constant<std::size_t, S>{}) : void()),
     ...);
  }

  void sweep(const KernelArgs &args, std::size_t begin, std::size_t end) {
    const auto visit = [&](std::size_t from, std::size_t to, const Noise &noise) {
      for_each_vector<T>(from, to, [&](std::size_t i, auto extent) {
        if (kWrites && i + kFetchAhead < end) this->prefetch(i + kFetchAhead);
        this->visit_vector(i, extent, noise);
      });
    };

    if constexpr (!Form::kRounds) {
      visit(begin, end, Noise(0));
    } else {
      // A hash depends on the seed, the step, the tensor's name and the block's index alone.
      const std::uint64_t key = combine(combine(args.storage->name_hash, args.coefficients->seed),
                                        args.coefficients->step);
      const std::size_t first_block = args.storage->first / kBlock;
      for_each_block(begin, end, [&](std::size_t block, std::size_t from, std::size_t to) {
        for_each_slot([&](auto &slot, std::size_t) { slot.open(block); });
        visit(from, to, Noise(combine(key, first_block + block)));
        if (kWrites) for_each_slot([&](auto &slot, std::size_t) { slot.close(block, to - from); });
      });
    }
  }

  // Kernels that round have no cycles to spare for the gradient.
  [[gnu::always_inline]] void prefetch(std::size_t i) const {
    weights_.prefetch(i);
    if constexpr (!Form::kRounds) grads_.template prefetch<Intent::read>(i - shift_);
  }

  template <class Extent>
  void visit_vector(std::size_t i, Extent extent, const Noise &noise) {
    State e{weights_.load(i, extent), V(0), V(0), {(void(S), V(0))...}, present(), dither_};
    for_each_slot([&](auto &slot, std::size_t s) { e.state[s] = slot.load(i, extent); });
    if constexpr (ThePass != Pass::evaluate) e.g = load_gradient(i - shift_, e.p, extent);
    if constexpr (R::Scheme::kSuppliesInput) {
      if (input_ != nullptr) e.input = V::load(input_ + (i - shift_));
    }

    if constexpr (ThePass == Pass::update) {
      apply_rule(e);
      weights_.store(i, e.p, e.g, extent, noise.at(i));
      store_state(i, e, extent, noise.at(i));
      if (has(kAverages)) [[unlikely]]
        average(i, evaluate(e), extent);
    } else if constexpr (ThePass == Pass::terms) {
      const Terms<V> terms = R::terms(scalars_, e);
      store_state(i, e, extent, noise.at(i));
      terms[0].store(outputs_[0] + (i - shift_));
      if (outputs_[1] != nullptr) terms[1].store(outputs_[1] + (i - shift_));
    } else if constexpr (ThePass == Pass::agreement) {
      if_agrees(R::update(scalars_, e).direction, e.g, V(1)).store(outputs_[0] + (i - shift_));
    } else {
      (ThePass == Pass::gradient ? e.g : evaluate(e)).store(outputs_[0] + (i - shift_));
    }
  }

  void apply_rule(State &e) const {
    if constexpr (std::is_void_v<decltype(R::update(scalars_, e))>) {
      e.p = shrunk(e.p);
      R::update(scalars_, e);
    } else {
      Update<V> update = R::update(scalars_, e);  // GCC keeps a const one in memory
      e.p = stepped(e.p, e.g, update.rate, update.direction);
    }
    if (has(kBounds)) [[unlikely]] {
      if constexpr (requires { R::confine(scalars_, box_, e); }) R::confine(scalars_, box_, e);
      e.p = box_.clamp(e.p);
    }
    if constexpr (requires { R::follow(scalars_, e); }) R::follow(scalars_, e);
  }

  // A decay of 0 is skipped, since it would turn a weight of -Inf, as in a mask, into NaN.
  [[nodiscard]] V shrunk(V p) const { return has(kShrinks) ? decayed(p, common_.shrink) : p; }

  [[nodiscard]] V stepped(V p, V g, V rate, V direction) const {
    if (!has(kDithers | kCautious | kCautiousDecay)) [[likely]] {
      return fnma(rate, direction, shrunk(p));
    }
    // The decay and the step share one rounding.
    V change(0);
    if (has(kDithers))
      change = has(kShrinks) && !has(kCautiousDecay) ? dither_.inward_offset(p) : dither_.offset(p);
    if (has(kShrinks)) {
      const V decaying = has(kCautiousDecay) ? if_less(sign(p) * direction, V(0), V(0), p) : p;
      change = fnma(common_.shrink, decaying, change);
    }
    if (has(kCautious)) rate = if_agrees(direction, g, caution_gain_ * rate);
    return p + fnma(rate, direction, change);
  }

  // Otherwise 0. The product of the two themselves could underflow.
  static V if_agrees(V direction, V g, V then) {
    return if_less(V(0), sign(g) * direction, then, V(0));
  }

  template <class Extent>
  [[nodiscard]] V load_gradient(std::size_t i, V p, Extent extent) const {
    V g = grads_.load(i, extent);
    if constexpr (Form::kParams == kCallerFormats<float>) {
      if (!grads_.is(Format::bf16) && !weights_.are(Format::f32)) g = without_payload(g);
    }
    if (!has(kAdjustsGradient)) [[likely]]
      return g;
    g = g * common_.scale;
    if (has(kClamps)) g = min(common_.limit, max(-common_.limit, g * common_.rescale));
    return has(kCouples) ? fma(common_.coupled, p, g) : g;
  }

  [[nodiscard]] V evaluate(const State &e) const {
    if constexpr (Evaluates<R>) {
      const V point = R::evaluate(common_.lookback, e);
      return has(kBounds) ? box_.clamp(point) : point;
    }
    return e.p;
  }

  template <class Extent, class Rounding>
  void store_state(std::size_t i, const State &e, Extent extent, Rounding rounding) {
    for_each_slot([&](auto &slot, auto s) {
      if constexpr (ThePass == kAdvancing && !R::slots[s].is_constant)
        slot.store(i, e.state[s], extent, rounding);
    });
  }

  template <class Extent>
  void average(std::size_t i, V weights, Extent extent) {
    if (has(kRestartsAverage)) return weights.store(average_ + i, extent);
    const V before = V::load(average_ + i, extent);
    const V moved = dither_.add(before, common_.average_rate, weights - before);
    // An infinite weight, as in a mask, would make the average NaN.
    if_less(abs(weights), V(INFINITY), moved, weights).store(average_ + i, extent);
  }

  template <std::size_t I>
  using SlotStream = Stream<T, Form::formats_of(R::slots[I])>;

  Scalars scalars_;
  Common<V> common_;
  Dither<V> dither_;
  Box<V> box_{V(0), V(0)};
  V caution_gain_{T(0)};
  Weights<T, Form::kParams, Form::kHasMaster> weights_;
  Stream<T, Form::kGrads> grads_;
  std::tuple<SlotStream<S>...> slots_;
  T *average_;
  const T *input_;
  std::array<T *, 2> outputs_;
  // From an element's place in the call to its place in the tensor, modulo 2^64.
  std::size_t shift_ = 0;
  std::uint64_t present_;
  Features features_;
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
