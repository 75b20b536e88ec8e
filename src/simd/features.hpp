// What the driver does around a rule in one step, as a set of bits.
#pragma once

namespace optstep {

using Features = unsigned;

enum Feature : Features {
  kScales = 1U << 0U,   // the gradient, by Common::scale
  kClamps = 1U << 1U,   // the gradient, which it also multiplies by Common::rescale
  kCouples = 1U << 2U,  // adds decay to the gradient
  kShrinks = 1U << 3U,  // takes decay from p
  kDithers = 1U << 4U,  // the change of p
  kAverages = 1U << 5U,
  kRestartsAverage = 1U << 6U,
  kBounds = 1U << 7U,
  kCautious = 1U << 8U,
  kCautiousDecay = 1U << 9U,
  kOtherSlots = 1U << 10U,  // only in a rule's fast_paths: the tensor has optional slots
};

inline constexpr Features kAdjustsGradient = kScales | kClamps | kCouples;

constexpr Features only_if(bool holds, Features features) { return holds ? features : 0; }

}  // namespace optstep
