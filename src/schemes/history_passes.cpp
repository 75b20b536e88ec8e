#include "schemes/history_passes.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <initializer_list>

#include "base/chunk.hpp"
#include "platform/compiler.hpp"
#include "schemes/rows.hpp"

namespace optstep::schemes {
namespace {

using enum History::SlotIndex;

constexpr std::size_t kSumsOfPair = sizeof(PairProducts) / sizeof(double);

// One chunk of one tensor, in every vector.
template <class T>
struct Piece {
  const Loops<T> &loops;
  const Job &job;
  std::size_t begin;
  std::size_t count;
  double *sums;  // room for those of every pair

  [[nodiscard]] T *params() const { return static_cast<T *>(job.params) + begin; }
  [[nodiscard]] T *slot(History::SlotIndex index, std::size_t place = 0) const {
    return values_of<T>(job.tensor->storage.slot(index)) + place * job.count + begin;
  }

  [[nodiscard]] const T *gradient(ChunkBuffer<T> &buffer) const {
    return gradient_of(job, job.args(job.cohort->coefficients, begin, count), buffer);
  }

  void copy(T *to, const T *from) const { std::memcpy(to, from, count * sizeof(T)); }
  void combine(T *to, std::initializer_list<Multiple<T>> terms) const {
    loops.add_multiples(to, terms.begin(), terms.size(), count);
  }

  void move(bool searches, double length) const {
    // A direction that is not finite must not spoil the way back.
    if (searches && length == 0) return copy(params(), slot(kAccepted));
    combine(params(), {{1, searches ? slot(kAccepted) : params()},
                       {static_cast<T>(length), slot(kDirection)}});
  }
};

}  // namespace

std::size_t HistoryPasses::scratch_bytes(std::size_t elements, std::size_t capacity) {
  return size_product(divide_up(elements, kChunk), capacity * sizeof(PairProducts));
}

// Calls visit(piece) on the team. The pass reads about this many vectors.
template <class Visit>
void HistoryPasses::for_each(std::size_t vectors, const Visit &visit) const {
  constexpr std::size_t kVectorsOfUsualStep = 4;
  const auto work = [&](const Job &job, std::size_t begin, std::size_t count) {
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      auto *sums = static_cast<double *>(job.tensor->memory.scratch);
      for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
        visit(Piece<T>{context_.kernels.in<T>(), job, first, length,
                       sums + first / kChunk * parameters_.capacity * kSumsOfPair});
      });
    });
  };
  for_each_piece(list_, context_.team, work, divide_up(vectors, kVectorsOfUsualStep));
}

// Calls add(sums) for each chunk, in order.
template <class Add>
void HistoryPasses::for_each_sums(const Add &add) const {
  for (const Job &job : list_.jobs) {
    const auto *sums = static_cast<const double *>(job.tensor->memory.scratch);
    for (std::size_t chunk = 0; chunk < job.tensor->chunks(); ++chunk)
      add(sums + chunk * parameters_.capacity * kSumsOfPair);
  }
}

HistoryPasses::Survey HistoryPasses::survey() const {
  for_each(2, [&]<class T>(const Piece<T> &piece) {
    ChunkBuffer<T> buffer;
    const T *g = piece.gradient(buffer);
    piece.sums[0] = piece.loops.dot(g, piece.slot(kDirection), piece.count);
    piece.loops.sum_squares(g, kFormatOf<T>, piece.count, &piece.sums[1]);
    piece.sums[2] = 0;
    if (parameters_.weight_decay != 0)
      piece.loops.sum_squares(piece.params(), kFormatOf<T>, piece.count, &piece.sums[2]);
  });
  Survey total{};
  for_each_sums([&](const double *sums) {
    total = {total.slope + sums[0], total.gradient_squares + sums[1],
             total.param_squares + sums[2]};
  });
  return total;
}

HistoryPasses::Magnitudes HistoryPasses::magnitudes() const {
  Magnitudes found{};
  for (const Job &job : list_.jobs) {
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      for (const double g : std::span(values_of<T>(job.tensor->storage.slot(kGradient)), job.count))
        found = {found.sum + std::abs(g), std::max(found.max, std::abs(g))};
    });
  }
  return found;
}

void HistoryPasses::accept(const Pairs &pairs, std::optional<NewPair> pair,
                           std::span<PairProducts> products) const {
  for_each(2 * pairs.count + 4, [&]<class T>(const Piece<T> &piece) {
    ChunkBuffer<T> buffer;
    const T *g = piece.gradient(buffer);
    const T *y = g;  // without a new pair, the products with it are not used
    if (pair) {
      const std::size_t newest = pairs.place(pairs.count - 1);
      const auto change = static_cast<T>(pair->change);
      piece.combine(piece.slot(kSteps, newest),
                    {{static_cast<T>(pair->step), piece.slot(kDirection)}});
      piece.combine(piece.slot(kChanges, newest), {{change, g}, {-change, piece.slot(kGradient)}});
      y = piece.slot(kChanges, newest);
    }
    if (parameters_.searches) piece.copy(piece.slot(kAccepted), piece.params());
    piece.copy(piece.slot(kGradient), g);
    for (std::size_t age = 0; age < pairs.count; ++age) {
      const std::size_t place = pairs.place(age);
      piece.loops.cross_products({piece.slot(kSteps, place), piece.slot(kChanges, place)}, {g, y},
                                 piece.count, piece.sums + age * kSumsOfPair);
    }
  });
  std::fill_n(products.begin(), pairs.count, PairProducts{});
  for_each_sums([&](const double *sums) {
    for (PairProducts &of : products.first(pairs.count)) {
      of = {of.s_g + sums[0], of.s_y + sums[1], of.y_g + sums[2], of.y_y + sums[3]};
      sums += kSumsOfPair;
    }
  });
}

double HistoryPasses::aim(const Pairs &pairs, double gradient_weight,
                          std::span<const PairWeights> weights, double length) const {
  for_each(2 * pairs.count + 4, [&]<class T>(const Piece<T> &piece) {
    T *d = piece.slot(kDirection);
    std::array<Multiple<T>, kMaxMultiples> terms{
        {{static_cast<T>(gradient_weight), piece.slot(kGradient)}}};
    std::size_t used = 1;
    for (std::size_t age = 0; age < pairs.count; ++age) {
      if (used + 2 > terms.size()) {
        piece.loops.add_multiples(d, terms.data(), used, piece.count);
        terms[0] = {1, d};
        used = 1;
      }
      terms[used++] = {static_cast<T>(weights[age].y), piece.slot(kChanges, pairs.place(age))};
      terms[used++] = {static_cast<T>(weights[age].s), piece.slot(kSteps, pairs.place(age))};
    }
    piece.loops.add_multiples(d, terms.data(), used, piece.count);
    piece.sums[0] = piece.loops.dot(piece.slot(kGradient), d, piece.count);
    if (parameters_.searches) piece.move(true, length);
  });
  double slope = 0;
  for_each_sums([&](const double *sums) { slope += sums[0]; });
  return slope;
}

void HistoryPasses::move(double length) const {
  for_each(2, [&](const auto &piece) { piece.move(parameters_.searches, length); });
}

}  // namespace optstep::schemes
