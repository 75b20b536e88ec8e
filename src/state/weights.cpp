#include "state/weights.hpp"

#include <algorithm>
#include <bit>

#include "base/chunk.hpp"
#include "state/convert.hpp"

namespace optstep {
namespace {

// Whether the rule has moved p away from the point to evaluate.
bool looks_back(const Tensor &tensor, const RuleInfo &rule) {
  return rule.lookback != nullptr && tensor.state().unfilled() >> kFirstSlot == 0;
}

// A chunk of the rule's own point to evaluate, before any average.
template <class T>
void point_of(const Tensor &tensor, const RuleInfo &rule, const Array &params, std::size_t begin,
              std::size_t count, T *out) {
  const double lookback =
      looks_back(tensor, rule) ? rule.lookback(tensor.state().numbers + kFirstNumber) : 0;
  Coefficients coefficients{};
  coefficients.f64.common.lookback = lookback;
  coefficients.f32.common.lookback = static_cast<float>(lookback);
  tensor.kernels.evaluate({.storage = &tensor.storage,
                           .coefficients = &coefficients,
                           .params = params.data,
                           .begin = begin,
                           .count = count,
                           .outputs = {out}});
}

// A chunk of the average as it would be had it followed the weights while they stood still.
template <class T>
void caught_up(const Kernels &kernels, const Tensor &tensor, const RuleInfo &rule,
               const Array &params, std::size_t begin, std::size_t count, T *out) {
  const auto lag = static_cast<T>(tensor.state().numbers[kAverageLag]);
  ChunkBuffer<T> point;
  point_of(tensor, rule, params, begin, count, point.data());
  if (lag == 1) return void(std::copy_n(point.data(), count, out));
  kernels.in<T>().decode(tensor.state().arrays[kAverage], begin, count, out);
  const auto dither = dither_at<T>(static_cast<std::uint64_t>(tensor.state().numbers[kStep]));
  std::transform(out, out + count, point.data(), out, [&](T average, T weight) {
    return average + (lag * (weight - average) + dither.offset(average));
  });
}

// Writes a range of the weights to evaluate, computing each chunk.
void compute_weights(const Kernels &kernels, const Tensor &tensor, const RuleInfo &rule,
                     const Array &params, bool is_averaged, const Array &out, std::size_t begin,
                     std::size_t count) {
  in_arithmetic_of(params.format, [&]<class T>(T) {
    ChunkBuffer<T> weights;
    for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
      if (is_averaged) {
        caught_up(kernels, tensor, rule, params, first, length, weights.data());
      } else {
        point_of(tensor, rule, params, first, length, weights.data());
      }
      kernels.in<T>().encode(out, first, length, weights.data());
    });
  });
}

}  // namespace

void refresh_copies(const Kernels &kernels, const Team &team, const Tensor &tensor,
                    const RuleInfo &rule, const void *params) noexcept {
  const StateRef &state = tensor.state();
  const Array from = view_of(params, tensor.param_format);
  team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t count) {
    if (state.numbers[kAverageLag] != 0)
      compute_weights(kernels, tensor, rule, from, true, state.arrays[kAverage], begin, count);
    for (std::uint64_t bits = state.unfilled(); bits != 0; bits &= bits - 1) {
      convert(kernels, from, state.arrays[std::countr_zero(bits)], begin, count);
    }
  });
  state.numbers[kAverageLag] = 0;
  state.set_unfilled(0);
}

void evaluate(const Kernels &kernels, const Team &team, const Tensor &tensor, const RuleInfo &rule,
              const void *params, void *out) noexcept {
  const StateRef &state = tensor.state();
  const Array from = view_of(params, tensor.param_format);
  const Array to{out, tensor.param_format};
  const bool is_averaged = state.arrays[kAverage].data != nullptr && !state.is_unfilled(kAverage);
  const bool is_at_hand = is_averaged ? state.numbers[kAverageLag] == 0 : !looks_back(tensor, rule);
  team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t count) {
    if (is_at_hand)
      return convert(kernels, is_averaged ? state.arrays[kAverage] : from, to, begin, count);
    compute_weights(kernels, tensor, rule, from, is_averaged, to, begin, count);
  });
}

void confine(const Kernels &kernels, const Team &team, const Tensor &tensor, Box<double> box,
             void *weights) noexcept {
  const Array array{weights, tensor.param_format};
  const Box<double> exact = rounded_inwards(box, array.format);
  team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t count) {
    in_arithmetic_of(array.format, [&]<class T>(T) {
      ChunkBuffer<T> buffer;
      T *values = buffer.data();
      const auto lower = static_cast<T>(exact.lower);
      const auto upper = static_cast<T>(exact.upper);
      for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
        kernels.in<T>().decode(array, first, length, values);
        for (T &value : std::span(values, length)) value = std::clamp(value, lower, upper);
        kernels.in<T>().encode(array, first, length, values);
      });
    });
  });
}

}  // namespace optstep
