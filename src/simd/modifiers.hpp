// What options do around any rule: clipping, decay, caution, bounds and the average of the weights.
#pragma once

#include <cmath>
#include <cstddef>

#include "simd/element.hpp"
#include "simd/kernels.hpp"
#include "simd/vector.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

// `then` where direction and g have one sign, and otherwise 0. Their own product could underflow.
template <class V>
inline V if_agrees(V direction, V g, V then) {
  return if_less(V(0), sign(g) * direction, then, V(0));
}

// A step has the Certain features, and is tested for the Possible ones.
template <class T, Features Certain, Features Possible>
class Modifiers {
 public:
  using V = Vec<T>;

  Modifiers(const Coefficients &k, const Storage &storage)
      : common_(k.in<T>().common.template as<V>([](T x) { return V(x); })),
        dither_(dither_at<T, V>(k.step)),
        average_(static_cast<T *>(storage.arrays[kAverage].data)),
        features_(k.features) {
    if (has(kCautious)) caution_gain_ = V(static_cast<T>(k.caution_gain));
    if (has(kBounds)) {
      const auto [lower, upper] = k.boxes[static_cast<std::size_t>(storage.param_format)];
      box_ = {V(static_cast<T>(lower)), V(static_cast<T>(upper))};
    }
  }

  // Whether the step has any of these.
  [[nodiscard]] bool has(Features features) const {
    return ((Certain | (features_ & Possible)) & features) != 0;
  }

  [[nodiscard]] const Dither<V> &dither() const { return dither_; }
  [[nodiscard]] const Box<V> &box() const { return box_; }
  [[nodiscard]] V lookback() const { return common_.lookback; }

  // The gradient as the rule sees it.
  [[nodiscard]] V adjusted(V g, V p) const {
    if (!has(kAdjustsGradient)) [[likely]]
      return g;
    g = g * common_.scale;
    if (has(kClamps)) g = min(common_.limit, max(-common_.limit, g * common_.rescale));
    return has(kCouples) ? fma(common_.coupled, p, g) : g;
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

  template <class Extent>
  void average(std::size_t i, V weights, Extent extent) const {
    if (has(kRestartsAverage)) return weights.store(average_ + i, extent);
    const V before = V::load(average_ + i, extent);
    const V moved = dither_.add(before, common_.average_rate, weights - before);
    // An infinite weight, as in a mask, would make the average NaN.
    if_less(abs(weights), V(INFINITY), moved, weights).store(average_ + i, extent);
  }

 private:
  Common<V> common_;
  Dither<V> dither_;
  Box<V> box_{V(0), V(0)};
  V caution_gain_{T(0)};
  T *average_;
  Features features_;
};

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
