#include "schemes/orthogonalized.hpp"

#include <algorithm>
#include <cmath>

#include "linalg/newton_schulz.hpp"
#include "schemes/cautious.hpp"
#include "schemes/matrices.hpp"

namespace optstep::schemes {
namespace {

// The work on one matrix of a stack, and the scratch that it takes.
template <class T>
class MatrixWork {
 public:
  MatrixWork(const Matrices &stack, linalg::Scratch &scratch)
      : newton_schulz_(stack.rows, stack.columns, scratch),
        chunk_sums_(scratch.take<double>(divide_up(stack.size_of_one(), kChunk))),
        of_rows_(scratch.take<T>(stack.rows), stack.rows),
        is_column_major_(stack.is_column_major) {}

  static std::size_t bytes_for(const Matrices &stack) {
    linalg::Scratch counter;
    const MatrixWork unused(stack, counter);
    return counter.bytes();
  }

  void orthogonalize(const Workers &workers, const OrthogonalizedParameters &parameters,
                     const linalg::Matrix<T> &x) const {
    const linalg::Algebra<T> algebra = workers.algebra<T>();
    const std::size_t size = x.rows * x.columns;
    double norm = norm_of<T>(workers, {x.data, size}, chunk_sums_);
    double least_norm = parameters.least_norm;
    // The reciprocal of a norm near either end of the range would overflow or vanish.
    if (!(norm > 0x1p-60 && norm < 0x1p60)) {
      const T scale = linalg::normalizer(algebra.routines.largest_magnitude(x.data, size));
      algebra.routines.copy_scaled(scale, x.data, x.data, size);
      least_norm *= scale;
      norm = norm_of<T>(workers, {x.data, size}, chunk_sums_);
    }
    if (norm == 0) return;
    newton_schulz_.orthogonalize(algebra, parameters.iteration, x,
                                 static_cast<T>(1 / std::max(norm, least_norm)));
  }

  void normalize_rows(const Workers &workers, const RowNormalization &normalization,
                      const linalg::Matrix<T> &x, T *means) const {
    const Loops<T> &loops = workers.kernels.in<T>();
    const std::size_t length = x.rows * x.columns / of_rows_.size();
    const auto weight = static_cast<T>(1.0 / length);
    std::ranges::fill(of_rows_, 0);
    if (is_column_major_) {
      loops.add_column_squares(x.data, x.rows, {1, x.rows, x.columns}, weight, of_rows_.data(), 0);
    } else {
      loops.add_row_squares(x.data, x.rows, x.columns, weight, {}, of_rows_.data());
    }
    loops.move_mean(means, of_rows_.data(), kFormatOf<T>, of_rows_.size(), 1,
                    static_cast<T>(normalization.rate), false);

    double before = 0;
    double after = 0;
    for (std::size_t i = 0; i < of_rows_.size(); ++i) {
      const double squares = static_cast<double>(of_rows_[i]) * length;
      const double factor = 1 / (std::sqrt(static_cast<double>(means[i])) + normalization.eps);
      before += squares;
      after += squares * factor * factor;
      of_rows_[i] = static_cast<T>(factor);
    }
    const auto restore = static_cast<T>(std::sqrt(before) / (std::sqrt(after) + normalization.eps));
    for (T &factor : of_rows_) factor *= restore;

    const linalg::Algebra<T> algebra = workers.algebra<T>();
    algebra.for_each_row(x, [&](std::size_t i) {
      T *const row = x.row(i);
      if (!is_column_major_) return algebra.routines.copy_scaled(of_rows_[i], row, row, x.columns);
      for (std::size_t j = 0; j < x.columns; ++j) row[j] *= of_rows_[j];
    });
  }

 private:
  linalg::NewtonSchulz<T> newton_schulz_;
  double *chunk_sums_;
  std::span<T> of_rows_;  // their mean squares, and then their factors
  bool is_column_major_;
};

template <class T>
void update_tensor(const Job &job, const Workers &workers,
                   const OrthogonalizedParameters &parameters) {
  const Matrices &stack = job.tensor->plan.matrices;
  StepFacts facts = job.cohort->facts(*job.tensor);
  facts.size = static_cast<double>(stack.size_of_one());
  facts.outputs = static_cast<double>(stack.rows);
  Coefficients coefficients;
  job.cohort->prepare(facts, coefficients);

  linalg::Scratch scratch = workers.scratch();
  T *const elements = take_elements<T>(scratch, job.count);
  run_kernel<T>(job.kernels->terms, job, coefficients, workers.team, nullptr, elements);
  for_each_matrix(stack, MatrixWork<T>::bytes_for(stack), workers.after(scratch),
                  [&](std::size_t index, const Workers &own) {
                    linalg::Scratch room = own.scratch();
                    const MatrixWork<T> work(stack, room);
                    const linalg::Matrix<T> x = matrix_in(elements, stack, index);
                    work.orthogonalize(own, parameters, x);
                    if (!parameters.rows) return;
                    const Array &means = job.tensor->storage.slot(parameters.rows->slot);
                    work.normalize_rows(own, *parameters.rows, x,
                                        static_cast<T *>(means.data) + index * stack.rows);
                  });
  set_caution_gain(workers.kernels, workers.team, job, elements, coefficients);
  run_kernel<T>(job.kernels->update, job, coefficients, workers.team, elements, nullptr);
}

}  // namespace

TensorPlan Orthogonalized::plan(const TensorSpec &tensor, const Group &group) const {
  const MatrixReading reading = parameters({.values = &group.values()}).reading;
  tensor.require(tensor.shape.size() >= 2, Status::unsupported, group.rule().name,
                 " needs a matrix, but the rank is ", tensor.shape.size(),
                 "; describe matrices with a builder, and put the rest in an adamw group");
  tensor.require(reading.finds_matrices_in(tensor), Status::unsupported, "stack_dims ",
                 reading.stack_dims, " leaves no matrix in a tensor of rank ", tensor.shape.size());
  const Matrices stack = reading.read(tensor, group);
  TensorPlan plan = in_arithmetic_of(tensor.param_format, [&]<class T>(T) {
    linalg::Scratch counter;
    take_elements<T>(counter, tensor.size);
    return plan_matrices(*this, tensor, stack, counter.bytes(), MatrixWork<T>::bytes_for(stack));
  });
  plan.vets_steps = true;
  return plan;
}

// The coefficients are set one at a time, so they can be judged only when they are used.
Scrutiny Orthogonalized::vet(const Context &context, std::size_t group,
                             const JobList & /*all*/) const {
  const Group &own = context.model.groups()[group];
  const linalg::Iteration iteration = parameters({.values = &own.values()}).iteration;
  const double rounding = iteration.in_bf16 ? 0x1p-7 : 0x1p-14;
  if (!iteration.is_polar_express && !linalg::stays_bounded(iteration, rounding)) {
    const auto [a, b, c] = iteration.quintic;
    fail(Status::value, "group ", Quoted{own.name()},
         ": the Newton-Schulz iteration diverges with ", "ns_a ", a, ", ns_b ", b, " and ns_c ", c);
  }
  return Scrutiny::full;
}

void Orthogonalized::update(const Context &context, const JobList &list) const {
  for_each_tensor(context, list, [&](const Job &job, const Workers &workers) {
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      update_tensor<T>(job, workers, parameters(job.cohort->facts()));
    });
  });
}

}  // namespace optstep::schemes
