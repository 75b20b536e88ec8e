// A buffer with more elements than an `int` can count.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <span>

#include "mpi/world.hpp"

namespace optstep::test {
namespace {

double available_gib() {
  std::ifstream meminfo("/proc/meminfo");
  std::string word;
  while (meminfo >> word && word != "MemAvailable:") {
  }
  double kib = 0;
  meminfo >> kib;
  return kib / (1 << 20);
}

// Pages that are only read take no memory.
std::span<uint16_t> zeros(size_t n) {
  void *memory = mmap(nullptr, 2 * n, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<uint16_t *>(memory), n};
}

TEST(Huge, EveryMarkedElementMovesAndNoOther) {
  // 4 GiB of parameters on each of two ranks, and 8 GiB of float means between them.
  if (of_rank_0({available_gib()})[0] < 17) GTEST_SKIP() << "needs 17 GiB of free memory";
  constexpr size_t kIntLimit = size_t{1} << 31U;
  constexpr size_t kSize = kIntLimit + 17;
  const std::vector<size_t> marked{0,         kSize / 2, kSize / 2 + 8192, kIntLimit - 1,
                                   kIntLimit, kSize - 1};
  Handle handle({{{"all", "sgd", {{"lr", 0.5}}, {{"w", {kSize}, OPT_BF16, OPT_BF16}}}}},
                on(MPI_COMM_WORLD));
  const std::span<uint16_t> params = zeros(kSize);
  const std::span<uint16_t> grads = zeros(kSize);
  const std::vector<opt_buffers> list{
      {params.data(), kSize, grads.data(), kSize, OPT_BF16, OPT_BF16}};

  for (const size_t i : marked) grads[i] = to_bf16(1 + 2 * rank());
  EXPECT_OK(step(handle, list));
  for (const size_t i : marked) EXPECT_EQ(from_bf16(params[i]), -0.5 * ranks()) << i;
  EXPECT_EQ(count_zeros(params), kSize - marked.size());

  if (rank() == 0) grads[kSize - 2] = to_bf16(INFINITY);
  EXPECT_THAT(step(handle, list), fails(OPT_ERR_NONFINITE, "at index 2147483663 is Inf"));
  for (const std::span<uint16_t> array : {params, grads}) munmap(array.data(), array.size_bytes());
}

}  // namespace
}  // namespace optstep::test
