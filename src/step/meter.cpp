#include "step/meter.hpp"

#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.hpp"
#include "step/sparse_rows.hpp"

namespace optstep {
namespace {

constexpr double kHugeScale = 0x1p-600;
// Sums below these hold no element to worry about, and cannot overflow when added up.
constexpr double kSafeF32 = 0x1p126;
constexpr double kSafeF64 = 0x1p960;

bool is_safe(double squares, double unscale, Format format) {
  return squares < kSafeF64 &&
         squares * unscale * unscale < (format == Format::f64 ? kSafeF64 : kSafeF32);
}

double scaled_norm(const Reading &reading) {
  return std::sqrt(reading.huge_squares + reading.squares * kHugeScale * kHugeScale);
}

template <class T>
Fault::Kind fault_of(double g, double unscale) {
  const double size = std::abs(g * unscale);
  if (!std::isfinite(g)) return Fault::Kind::nonfinite;
  if (size > std::numeric_limits<T>::max()) return Fault::Kind::overflows_unscaled;
  return size * size > std::numeric_limits<T>::max() ? Fault::Kind::square_overflows
                                                     : Fault::Kind::none;
}

std::size_t element_of(const Job &job, std::size_t position) {
  if (job.sparse == nullptr) return job.tensor->storage.first + position;
  const std::size_t width = job.tensor->grid.width;
  return job.sparse->rows()[position / width] * width + position % width;
}

}  // namespace

void Fault::raise(const Model &model) const {
  const std::string where =
      concatenate("the gradient of tensor ", Quoted{model.tensors()[tensor].name}, " at index ",
                  element, " is ");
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

void Reading::add(const Reading &other) {
  squares += other.squares;
  huge_squares += other.huge_squares;
  if (other.fault.kind > fault.kind) fault = other.fault;
}

double Reading::norm() const {
  return huge_squares == 0 ? std::sqrt(squares) : scaled_norm(*this) / kHugeScale;
}

double Reading::over_norm(double x) const {
  return huge_squares == 0 ? x / norm() : x / scaled_norm(*this) * kHugeScale;
}

Reading Meter::measure(const Context &context, const JobList &list, double unscale) {
  for_each_piece(
      list, kReading, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
        const auto sum_squares = job.grad_format == Format::f64 ? context.kernels.f64.sum_squares
                                                                : context.kernels.f32.sum_squares;
        sum_squares(job.grads_at(begin), job.grad_format, count,
                    &sums_[job.first_chunk + begin / kChunk]);
      });
  Reading total;
  for (const Job &job : list.jobs) total.squares += squares_of(job);
  if (!is_safe(total.squares, unscale, Format::f32))
    total = total_with_care(context, list, unscale);
  if (context.peers != nullptr) context.peers->combine(total);
  return total;
}

inline double Meter::squares_of(const Job &job) const {
  const double *sums = sums_.data() + job.first_chunk;
  return std::accumulate(sums, sums + divide_up(job.count, kChunk), 0.0);
}

[[gnu::cold]] Reading Meter::total_with_care(const Context &context, const JobList &list,
                                             double unscale) const {
  Reading total;
  for (const Job &job : list.jobs) {
    const double squares = squares_of(job);
    total.add(is_safe(squares, unscale, job.grad_format) ? Reading{squares}
                                                         : inspect(context, job, unscale));
    if (total.fault.kind == Fault::Kind::nonfinite) break;
  }
  return total;
}

// The rare slow path: element by element through the chunks whose sums are suspect.
[[gnu::cold]] Reading Meter::inspect(const Context &context, const Job &job, double unscale) const {
  Reading reading;
  in_arithmetic_of(job.grad_format, [&]<class T>(T) {
    Tile<T> tile;
    for_each_chunk(0, job.count, [&](std::size_t begin, std::size_t count) {
      const double sum = sums_[job.first_chunk + begin / kChunk];
      const bool is_huge = !(sum < kSafeF64);
      if (!is_huge) reading.squares += sum;
      if (is_safe(sum, unscale, job.grad_format) || reading.fault.kind == Fault::Kind::nonfinite)
        return;
      context.kernels.in<T>().decode(view_of(job.grads, job.grad_format), begin, count,
                                     tile.data());
      for (std::size_t i = 0; i < count; ++i) {
        const double g = tile.values.at(i);
        const double scaled = is_huge ? g * kHugeScale : 0;
        reading.add({0,
                     scaled * scaled,
                     {fault_of<T>(g, unscale), job.index, element_of(job, begin + i), g}});
      }
    });
  });
  reading.fault.is_sum = job.sparse != nullptr &&
                         job.sparse->has_duplicate(reading.fault.element / job.tensor->grid.width);
  return reading;
}

}  // namespace optstep
