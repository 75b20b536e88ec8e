#include "step/parts.hpp"

#include <algorithm>
#include <utility>

namespace optstep {

std::optional<GradStats> Parts::total(const Model &model, double unscale) const {
  if (!so_far_) return std::nullopt;
  GradStats total;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const GradStats &stats = parts_[i].stats;
    if (parts_[i].unscale == unscale || stats.fault.kind == Fault::Kind::nonfinite) {
      total.add(stats);
    } else {
      // The elements are out of reach by now, but none is larger than their norm.
      const double norm = std::min(stats.norm(), DBL_MAX);
      total.add({stats.squares,
                 stats.huge_squares,
                 {.kind = Fault::kind_of(norm, unscale, model.tensors()[i].grad_format),
                  .tensor = i,
                  .value = norm,
                  .is_norm = true}});
    }
  }
  return total;
}

void Parts::record(const Model &model, std::size_t tensor, const GradStats *stats, double unscale) {
  Part &part = parts_[tensor];
  const bool is_new = std::exchange(part.unscale, unscale) == 0;
  phase_ = Phase::measuring;
  if (!so_far_) so_far_.emplace();
  if (stats != nullptr) {
    part.is_measured = true;
    part.stats.add(*stats);
    so_far_->add(*stats);
  }
  if (is_new && ++recorded_ == parts_.size()) so_far_ = total(model, unscale);
}

void Parts::close() noexcept {
  if (phase_ != Phase::closed) std::ranges::fill(parts_, Part{});
  phase_ = Phase::closed;
  recorded_ = 0;
  so_far_.reset();
}

}  // namespace optstep
