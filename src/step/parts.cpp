#include "step/parts.hpp"

#include <algorithm>

namespace optstep {

std::optional<GradStats> Parts::total(const Model &model, double unscale) const {
  if (!so_far_) return std::nullopt;
  GradStats total;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (!parts_[i].stats) continue;
    GradStats stats = *parts_[i].stats;
    if (parts_[i].unscale != unscale && stats.fault.kind != Fault::Kind::nonfinite) {
      // The elements are out of reach by now, but none is larger than their norm.
      const double norm = std::min(stats.norm(), DBL_MAX);
      stats.fault = {.kind = Fault::kind_of(norm, unscale, model.tensors()[i].grad_format),
                     .tensor = i,
                     .value = norm,
                     .is_norm = true};
    }
    total.add(stats);
  }
  return total;
}

void Parts::record(const Model &model, std::size_t tensor, const std::optional<GradStats> &stats,
                   double unscale) {
  const bool is_new = parts_[tensor].unscale == 0;
  parts_[tensor] = {stats, unscale};
  phase_ = Phase::measuring;
  if (!so_far_) so_far_.emplace();
  if (stats) so_far_->add(*stats);
  if (is_new && ++recorded_ == parts_.size()) so_far_ = total(model, unscale);
}

void Parts::close() noexcept {
  if (phase_ != Phase::closed) std::ranges::fill(parts_, Part{});
  phase_ = Phase::closed;
  recorded_ = 0;
  so_far_.reset();
}

}  // namespace optstep
