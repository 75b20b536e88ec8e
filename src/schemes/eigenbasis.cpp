#include "schemes/eigenbasis.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "linalg/preconditioner.hpp"
#include "schemes/matrices.hpp"

namespace optstep::schemes {
namespace {

// One step of one tensor.
template <class T>
class TensorStep {
 public:
  // The scratch of the whole tensor.
  struct Room {
    Room(std::size_t size, linalg::Scratch &scratch)
        : gradient(take_elements<T>(scratch, size)),
          rotated(take_elements<T>(scratch, size)),
          chunk_sums(scratch.take<double>(divide_up(size, kChunk))) {}

    T *gradient;
    T *rotated;
    double *chunk_sums;
  };

  static std::size_t matrix_bytes(const Matrices &stack, std::size_t longest_side) {
    const auto side = [&](std::size_t n) {
      return Eigenbasis::has_factor(n, longest_side) ? n : 0;
    };
    const linalg::Matrix<T> shape = matrix_in<T>(nullptr, stack, 0);
    return linalg::Preconditioner<T>::scratch_bytes(
        shape.rows, shape.columns, std::max(side(stack.rows), side(stack.columns)));
  }

  TensorStep(const Job &job, const Workers &workers, const EigenbasisParameters &parameters)
      : job_(job),
        stack_(job.tensor->plan.matrices),
        parameters_(parameters),
        scratch_(workers.scratch()),
        room_(job.count, scratch_),
        workers_(workers.after(scratch_)) {}

  void run() const {
    const auto rate = static_cast<T>(parameters_.rate);
    T *const gradient = room_.gradient;
    run_kernel(job_.kernels->gradient, nullptr, gradient);
    limit_norm();
    if (job_.cohort->facts().t == 1) {
      for_each_preconditioner([&](const auto &preconditioner, const auto &in) {
        preconditioner.accumulate(in(gradient), rate);
        preconditioner.find_bases();
      });
      return run_kernel(job_.kernels->update, nullptr, nullptr);
    }

    T *const rotated = has_factors() ? room_.rotated : gradient;
    for_each_preconditioner([&](const auto &preconditioner, const auto &in) {
      preconditioner.accumulate(in(gradient), rate);
      preconditioner.rotate_in(in(gradient), in(rotated));
    });
    run_kernel(job_.kernels->terms, rotated, rotated);
    T *const direction = gradient;
    for_each_preconditioner([&](const auto &preconditioner, const auto &in) {
      preconditioner.rotate_out(in(rotated), in(direction));
    });
    run_kernel(job_.kernels->update, direction, nullptr);

    if (!parameters_.refreshes) return;
    for_each_preconditioner([&](const auto &preconditioner, const auto &in) {
      const linalg::Matrix<T> carried = in(slot(parameters_.rotated_slot));
      preconditioner.rotate_out(carried, in(rotated));
      preconditioner.refresh_bases(in(slot(parameters_.permuted_slot)));
      preconditioner.rotate_in(in(rotated), carried);
    });
  }

 private:
  void run_kernel(Kernel kernel, const T *input, T *output) const {
    optstep::run_kernel(kernel, job_, job_.cohort->coefficients, workers_.team, input, output);
  }

  // Scales down a gradient whose squares would overflow the factors. The rule divides by the root
  // of such squares, so its step hardly changes.
  void limit_norm() const {
    constexpr int kExponent = std::numeric_limits<T>::max_exponent / 2 - 4;
    const double limit = std::ldexp(1.0, kExponent);
    T *const g = room_.gradient;
    if (norm_of<T>(workers_, {g, job_.count}, room_.chunk_sums) <= limit) return;
    const linalg::Routines<T> &routines = workers_.algebra<T>().routines;
    routines.copy_scaled(linalg::normalizer(routines.largest_magnitude(g, job_.count)), g, g,
                         job_.count);
    const double norm = norm_of<T>(workers_, {g, job_.count}, room_.chunk_sums);
    routines.copy_scaled(static_cast<T>(limit / norm), g, g, job_.count);
  }

  [[nodiscard]] T *slot(std::size_t index) const {
    return static_cast<T *>(job_.tensor->storage.slot(index).data);
  }

  [[nodiscard]] bool has_factor(std::size_t side) const {
    return Eigenbasis::has_factor(side, parameters_.longest_side);
  }
  [[nodiscard]] bool has_factors() const {
    return has_factor(stack_.rows) || has_factor(stack_.columns);
  }

  [[nodiscard]] linalg::Side<T> side(const SideSlots &slots, std::size_t n,
                                     std::size_t index) const {
    if (!has_factor(n)) return {};
    const std::size_t first = index * n * n;
    return {{slot(slots.factor) + first, n, n}, {slot(slots.basis) + first, n, n}};
  }

  // Calls work(preconditioner, in) for each matrix, if they have factors. in(elements) is that
  // matrix among the elements of a whole tensor.
  template <class Work>
  void for_each_preconditioner(const Work &work) const {
    if (!has_factors()) return;
    const std::size_t bytes = matrix_bytes(stack_, parameters_.longest_side);
    for_each_matrix(stack_, bytes, workers_, [&](std::size_t index, const Workers &own) {
      linalg::Side<T> left = side(parameters_.left, stack_.rows, index);
      linalg::Side<T> right = side(parameters_.right, stack_.columns, index);
      if (stack_.is_column_major) std::swap(left, right);
      work(linalg::Preconditioner<T>(own.algebra<T>(), left, right, own.scratch()),
           [&](T *elements) { return matrix_in(elements, stack_, index); });
    });
  }

  const Job &job_;
  const Matrices &stack_;
  EigenbasisParameters parameters_;
  linalg::Scratch scratch_;
  Room room_;
  Workers workers_;  // with the scratch that `room_` leaves
};

}  // namespace

TensorPlan Eigenbasis::plan(const TensorSpec &tensor, const Group &group) const {
  const Parameters given = parameters({.values = &group.values()});
  const Matrices stack = given.reading.finds_matrices_in(tensor) ? given.reading.read(tensor, group)
                                                                 : Matrices{.count = tensor.size};
  return in_arithmetic_of(tensor.param_format, [&]<class T>(T) {
    linalg::Scratch counter;
    const typename TensorStep<T>::Room unused(tensor.size, counter);
    return plan_matrices(*this, tensor, stack, counter.bytes(),
                         TensorStep<T>::matrix_bytes(stack, given.longest_side));
  });
}

void Eigenbasis::update(const Context &context, const JobList &list) const {
  for_each_tensor(context, list, [&](const Job &job, const Workers &workers) {
    in_arithmetic_of(job.grad_format, [&]<class T>(T) {
      TensorStep<T>(job, workers, parameters(job.cohort->facts())).run();
    });
  });
}

}  // namespace optstep::schemes
