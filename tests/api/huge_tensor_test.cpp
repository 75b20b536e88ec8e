// A tensor too long for a 32-bit index. It takes 4 GiB of memory.
#include <sys/mman.h>

#include "api/training.hpp"

namespace optstep::test {
namespace {

constexpr size_t kMiddle = size_t{1} << 31;
constexpr size_t kSize = kMiddle + 17;

// Zeros that take no memory until they are written.
auto untouched_zeros() {
  constexpr size_t kBytes = kSize * sizeof(uint16_t);
  void *memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  const auto unmap = [](uint16_t *pages) { munmap(pages, kBytes); };
  return std::unique_ptr<uint16_t, decltype(unmap)>(static_cast<uint16_t *>(memory), unmap);
}

TEST(HugeTensor, IsCheckedAndUpdatedToItsEnd) {
  const auto param_pages = untouched_zeros();
  const auto grad_pages = untouched_zeros();
  const std::span params(param_pages.get(), kSize);
  const std::span grads(grad_pages.get(), kSize);
  const opt_buffers entry{params.data(), kSize, grads.data(), kSize, OPT_BF16, OPT_BF16};
  Handle handle(one_vector("sgd", kSize, {}, {{"lr", 0.5}}, OPT_BF16));

  grads.back() = to_bf16(std::numeric_limits<float>::infinity());
  EXPECT_THAT(handle.step({entry}), fails(OPT_ERR_NONFINITE, std::to_string(kSize - 1)));

  const std::array<size_t, 4> moved = {0, kMiddle - 1, kMiddle, kSize - 1};
  for (const size_t index : moved) grads[index] = to_bf16(1);
  ASSERT_OK(handle.step({entry}));
  EXPECT_EQ(handle.get("grad_norm"), 2);
  for (const size_t index : moved) EXPECT_EQ(from_bf16(params[index]), -0.5) << index;
  EXPECT_EQ(count_zeros(params), kSize - moved.size());
}

}  // namespace
}  // namespace optstep::test
