#include "rules/digest.hpp"

#define XXH_INLINE_ALL
#define XXH_FORCE_MEMORY_ACCESS 0  // the default breaks aliasing rules on Arm
#include <xxhash.h>

#include <cstring>

#include "support/random.hpp"

namespace optstep::test {
namespace {

constexpr size_t kMostSteps = 16;
constexpr size_t kAlignment = 64;

class Buffer {
 public:
  Buffer(size_t bytes, size_t offset) : storage_(bytes + offset + kAlignment) {
    void *start = storage_.data();
    size_t space = storage_.size();
    bytes_ = {static_cast<std::byte *>(std::align(kAlignment, bytes, start, space)) + offset,
              bytes};
  }

  std::span<std::byte> bytes() const { return bytes_; }
  void fill(std::span<const std::byte> from) const {
    std::memcpy(bytes_.data(), from.data(), bytes_.size());
  }

 private:
  std::vector<std::byte> storage_;
  std::span<std::byte> bytes_;
};

}  // namespace

DigestRun::DigestRun(size_t elements) {
  const std::vector<double> params = random_doubles(elements, 1);
  // The offset gives the steps a common direction, without which prodigy's estimate stays put.
  const std::vector<double> grads = random_doubles(elements + kMostSteps, 2, -0.5, 1);
  for (const opt_type type : {OPT_F32, OPT_F64, OPT_BF16, OPT_F16}) {
    params_.emplace(type, Array(type, params));
    grads_.emplace(type, Array(type, grads));
  }
}

uint64_t DigestRun::digest(const Model &model, int steps, size_t offset) const {
  const std::vector<Tensor> &tensors = model.groups.at(0).tensors;
  const opt_type param_type = tensors.at(0).param_type;
  const opt_type grad_type = tensors.at(0).grad_type;
  const size_t n = params_.at(param_type).size();
  const Buffer params(n * size_of(param_type), offset * size_of(param_type));
  const Buffer grads(n * size_of(grad_type), offset * size_of(grad_type));
  void *const p = params.bytes().data();

  uint64_t hash = 0;
  const auto add = [&](std::span<const std::byte> bytes) {
    hash = XXH64(bytes.data(), bytes.size(), hash);
  };

  Handle handle(model);
  params.fill(params_.at(param_type).bytes());
  for (int step = 0; step < steps; ++step) {
    grads.fill(grads_.at(grad_type).bytes().subspan(step % kMostSteps * size_of(grad_type)));
    handle.step({{p, n, grads.bytes().data(), n, param_type, grad_type}}).or_throw();
    const double norm = handle.get("grad_norm");
    add(std::as_bytes(std::span(&norm, 1)));
  }
  add(params.bytes());
  call(opt_eval_tensor, handle.raw(), OPT_ALL_TENSORS, p, p, param_type, n).or_throw();
  add(params.bytes());
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (const auto &[name, values] : handle.state(i)) add(std::as_bytes(std::span(values)));
  }
  return hash;
}

}  // namespace optstep::test
