#include "reference.hpp"

#include <benchmark/benchmark.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <functional>

namespace bench {
namespace {

// Gives each thread one range, unless starting them would cost more than they save.
template <class Body>
void share(size_t n, Body body) {
  constexpr size_t kSerialBelow = 32768;
  constexpr size_t kGrain = 1024;
  if (n < kSerialBelow) return body(0, n);
#pragma omp parallel
  {
    const size_t each = (n / omp_get_num_threads() + kGrain) / kGrain * kGrain;
    const size_t begin = std::min(n, each * omp_get_thread_num());
    body(begin, std::min(n, begin + each));
  }
}

template <size_t kStreams>
void move_streams(std::span<const uint32_t> grads, uint32_t *const *pointers) {
  share(grads.size(), [=](size_t begin, size_t end) {
    std::array<uint32_t *, kStreams> streams{};
    std::copy_n(pointers, kStreams, streams.begin());
    uint32_t hidden = 0;
    benchmark::DoNotOptimize(hidden);
    const uint32_t zero = hidden;
#pragma omp simd
    for (size_t i = begin; i < end; ++i) {
      const uint32_t nothing = grads[i] & zero;
      for (size_t k = 0; k < kStreams; ++k) streams[k][i] |= nothing;
    }
  });
}

void adamw(size_t n, const float *grads, float *params, float *exp_avg, float *exp_avg_sq) {
#pragma omp simd
  for (size_t i = 0; i < n; ++i) {
    const float g = grads[i];
    const float m = 0.9F * exp_avg[i] + 0.1F * g;
    const float s = 0.999F * exp_avg_sq[i] + 0.001F * g * g;
    params[i] = 0.99999F * params[i] - 1e-3F * m / (std::sqrt(s) + 1e-8F);
    exp_avg[i] = m;
    exp_avg_sq[i] = s;
  }
}

}  // namespace

void move_bytes(std::span<const uint32_t> grads, const std::vector<uint32_t *> &streams) {
  constexpr std::array kLoops = {move_streams<1>, move_streams<2>, move_streams<3>,
                                 move_streams<4>, move_streams<5>, move_streams<6>};
  kLoops.at(streams.size() - 1)(grads, streams.data());
}

uint32_t read_bytes(std::span<const uint32_t> words) {
  std::atomic<uint32_t> all = 0;
  share(words.size(), [&](size_t begin, size_t end) {
    uint32_t bits = 0;
#pragma GCC unroll 4
    for (size_t i = begin; i < end; ++i) bits |= words[i];
    all |= bits;
  });
  return all;
}

void plain_adamw(std::span<const float> grads, float *params, float *exp_avg, float *exp_avg_sq) {
  share(grads.size(), [=](size_t begin, size_t end) {
    adamw(end - begin, grads.data() + begin, params + begin, exp_avg + begin, exp_avg_sq + begin);
  });
}

void plain_adamw(std::span<const opt_buffers> tensors, float *exp_avg, float *exp_avg_sq) {
#pragma omp parallel for schedule(static)
  for (size_t i = 0; i < tensors.size(); ++i) {
    const size_t n = tensors[i].param_count;
    adamw(n, static_cast<const float *>(tensors[i].grads), static_cast<float *>(tensors[i].params),
          exp_avg + i * n, exp_avg_sq + i * n);
  }
}

void add_rows(const opt_buffers &buffers) {
  constexpr size_t kRowsAhead = 16;
  constexpr size_t kLine = 16;
  const size_t width = buffers.grad_count / buffers.row_count;
  const auto row_at = [&](size_t i) {
    return static_cast<float *>(buffers.params) + buffers.rows[i] * width;
  };
#pragma omp parallel for schedule(static)
  for (size_t i = 0; i < buffers.row_count; ++i) {
    const float *ahead = row_at(std::min(i + kRowsAhead, buffers.row_count - 1));
    for (size_t j = 0; j < width; j += kLine) __builtin_prefetch(ahead + j, 1);
    const float *grad = static_cast<const float *>(buffers.grads) + i * width;
    std::transform(grad, grad + width, row_at(i), row_at(i), std::plus<>());
  }
}

}  // namespace bench
