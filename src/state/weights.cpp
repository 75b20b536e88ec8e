#include "state/weights.hpp"

#include <bit>

#include "base/chunk.hpp"
#include "state/convert.hpp"

namespace optstep {
namespace {

bool is_unfilled(const Tensor &tensor, ArrayIndex array) {
  return (tensor.state().unfilled() >> array & 1U) != 0;
}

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

}  // namespace

void fill_copies(const Kernels &kernels, const Team &team, const Tensor &tensor,
                 const void *params) noexcept {
  const StateRef &state = tensor.state();
  team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t count) {
    for (std::uint64_t bits = state.unfilled(); bits != 0; bits &= bits - 1) {
      convert(kernels, view_of(params, tensor.param_format), state.arrays[std::countr_zero(bits)],
              begin, count);
    }
  });
  state.set_unfilled(0);
}

void evaluate(const Kernels &kernels, const Team &team, const Tensor &tensor, const RuleInfo &rule,
              const void *params, void *out) noexcept {
  const Array from = view_of(params, tensor.param_format);
  const Array to{out, tensor.param_format};
  const Array &average = tensor.state().arrays[kAverage];
  const bool is_averaged = average.data != nullptr && !is_unfilled(tensor, kAverage);
  team.share_chunks(tensor.size, [&](std::size_t begin, std::size_t count) {
    if (is_averaged) return convert(kernels, average, to, begin, count);
    if (!looks_back(tensor, rule)) return convert(kernels, from, to, begin, count);
    in_arithmetic_of(from.format, [&]<class T>(T) {
      ChunkBuffer<T> point;
      for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
        point_of(tensor, rule, from, first, length, point.data());
        kernels.in<T>().encode(to, first, length, point.data());
      });
    });
  });
}

}  // namespace optstep
