// A tensor's weights: the caller's parameters, and the float copy that 16-bit ones may have.
#pragma once

#include <cfloat>
#include <cstddef>

#include "simd/kernels.hpp"
#include "simd/stream.hpp"

namespace optstep::OPTSTEP_ISA {
namespace {

enum class Master { never, maybe, always };

template <class T, FormatSet Possible, Master TheMaster>
class Weights {
 public:
  using V = Vec<T>;

  explicit Weights(const KernelArgs &args)
      : params_({args.params, args.storage->param_format}),
        master_(static_cast<T *>(args.storage->arrays[kMaster].data)) {}

  [[nodiscard]] bool are(Format format) const { return params_.is(format); }

  // A master weight counts only while the parameter is its rounding, so an edit by the caller wins.
  template <class Extent>
  [[nodiscard]] V load(std::size_t i, Extent extent) const {
    const V p = params_.load(i, extent);
    if constexpr (TheMaster != Master::never) {
      if (has_master()) {
        const V master = V::load(master_ + i, extent);
        return if_less(abs(params_.rounded(master) - p), V(FLT_MIN), master, p);
      }
    }
    return p;
  }

  template <class Extent, class Rounding>
  void store(std::size_t i, V p, V gradient, Extent extent, Rounding rounding) const {
    if constexpr (Possible != set_of(kFormatOf<T>)) {
      if (!has_master()) return params_.store(i, p, extent, rounding.mixed_with(gradient));
      p.store(master_ + i, extent);
    }
    params_.store(i, p, extent, Nearest{});
  }

  // A forward pass leaves the weights in every core's cache, and each store would wait for the
  // other copies to be given up.
  [[gnu::always_inline]] void prefetch(std::size_t i) const {
    params_.template prefetch<Intent::write>(i);
  }

 private:
  [[nodiscard]] bool has_master() const {
    return TheMaster == Master::maybe ? master_ != nullptr : TheMaster == Master::always;
  }

  Stream<T, Possible> params_;
  T *master_;
};

}  // namespace
}  // namespace optstep::OPTSTEP_ISA
