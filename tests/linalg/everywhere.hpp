// Running the library's algebra on every ISA and several threads.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <string_view>
#include <vector>

#include "linalg/algebra.hpp"
#include "platform/cpu.hpp"
#include "platform/float_mode.hpp"
#include "support/dense.hpp"

namespace optstep::test {

template <class T>
linalg::Matrix<T> view(Dense<T> &m) {
  return {m.values.data(), m.rows, m.columns};
}

// Calls use(make(scratch)) with scratch of just the size that `make` takes, full of NaN.
template <class Make, class Use>
void with_scratch(Make make, Use use) {
  linalg::Scratch counter;
  make(counter);
  constexpr std::align_val_t kAlignment{kCacheLine};
  const auto release = [=](void *memory) { operator delete(memory, kAlignment); };
  const std::unique_ptr<void, decltype(release)> memory(operator new(counter.bytes(), kAlignment),
                                                        release);
  std::memset(memory.get(), 0xFF, counter.bytes());
  linalg::Scratch scratch(memory.get());
  use(make(scratch));
}

inline bool cpu_runs(std::string_view isa) {
  if (isa == "avx512_bf16") return cpu_features().avx512_bf16;
  if (isa == "avx512") return cpu_features().avx512;
  return isa != "avx2" || cpu_features().avx2;
}

inline bool has_fma(std::string_view isa) { return isa.starts_with("avx") || isa == "neon"; }

// Runs its tasks backwards, on the calling thread.
inline constexpr ParallelFor kPoolOfFive{
    [](void * /*context*/, size_t tasks, void (*task)(void *, size_t), void *data) {
      while (tasks > 0) task(data, --tasks);
    },
    nullptr, 5};

// The distinct results of compute(algebra). Those of all teams, and of all ISAs with FMA, must have
// the same bits.
template <class T, class Compute>
std::vector<Dense<>> results_everywhere(Compute compute) {
  std::vector<Dense<>> results;
  Dense<T> expected;
  bool expected_has_fma = false;
  for (const linalg::Kernels *kernels : linalg::built_kernels()) {
    if (!cpu_runs(kernels->isa)) continue;
    const auto run = [&](const Team &team) -> Dense<T> {
      const FloatMode mode;
      return compute(linalg::Algebra<T>{kernels->in<T>(), team});
    };
    if (!expected_has_fma) {
      expected = run(Team(1));
      expected_has_fma = has_fma(kernels->isa);
      results.push_back(expected.template as<double>());
    }
    for (const Team &team : {Team(2), Team(&kPoolOfFive, 0)}) {
      const size_t bytes = expected.values.size() * sizeof(T);
      EXPECT_EQ(std::memcmp(run(team).values.data(), expected.values.data(), bytes), 0)
          << kernels->isa << " on " << team.size() << " threads";
    }
  }
  EXPECT_FALSE(results.empty());
  return results;
}

}  // namespace optstep::test
