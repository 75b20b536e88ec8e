#include "step/grad_stats.hpp"

#include <cfloat>
#include <cmath>
#include <string>

namespace optstep {
namespace {

double scaled_norm(const GradStats &stats) {
  return std::sqrt(stats.huge_squares +
                   stats.squares * GradStats::kHugeScale * GradStats::kHugeScale);
}

}  // namespace

Fault::Kind Fault::kind_of(double value, double unscale, Format format) {
  const double largest = format == Format::f64 ? DBL_MAX : FLT_MAX;
  const double size = std::abs(value * unscale);
  if (!std::isfinite(value)) return Kind::nonfinite;
  if (size > largest) return Kind::overflows_unscaled;
  return size * size > largest ? Kind::square_overflows : Kind::none;
}

void Fault::raise(const Model &model) const {
  const std::string where =
      concatenate("the gradient of tensor ", Quoted{model.tensors()[tensor].name},
                  is_norm ? " has the norm " : concatenate(" at index ", element, " is "));
  if (std::isnan(value)) fail(Status::nonfinite, where, "NaN");
  if (std::isinf(value)) {
    fail(Status::nonfinite, where, value < 0 ? "-Inf" : "Inf",
         is_sum ? ", once duplicate rows are summed" : "");
  }
  if (kind == Kind::overflows_unscaled)
    fail(Status::nonfinite, where, value, ", which overflows once unscaled");
  fail(Status::nonfinite, where, value,
       ", whose square overflows; clip_norm or clip_value would admit it");
}

double GradStats::norm() const {
  return huge_squares == 0 ? std::sqrt(squares) : scaled_norm(*this) / kHugeScale;
}

double GradStats::over_norm(double x) const {
  return huge_squares == 0 ? x / norm() : x / scaled_norm(*this) * kHugeScale;
}

}  // namespace optstep
