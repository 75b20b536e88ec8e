#include "schemes/passes.hpp"

#include <algorithm>
#include <cmath>

#include "linalg/newton_schulz.hpp"
#include "schemes/factors.hpp"
#include "schemes/row_passes.hpp"
#include "state/convert.hpp"

namespace optstep {
namespace {

template <class T>
class Passes {
 public:
  Passes(const Context &context, const Workspace &workspace, const Job &job)
      : context_(context),
        loops_(context.kernels.in<T>()),
        workspace_(workspace),
        job_(job),
        tensor_(*job.tensor),
        cohort_(*job.cohort) {}

  void update() {
    cohort_.prepare({}, &tensor_);
    if (tensor_.scope == Scope::factored) update_factors<T>(context_, job_, cohort_.launch);
    context_.team.share_chunks(tensor_.size,
                               [&](std::size_t begin, std::size_t count) { survey(begin, count); });
    const Sums sums = total_of(workspace_, tensor_);
    const T *orthogonal = tensor_.scope == Scope::matrix ? orthogonalized(sums[0]) : nullptr;

    cohort_.prepare(sums, &tensor_);
    context_.team.share_chunks(tensor_.size, [&](std::size_t begin, std::size_t count) {
      if (tensor_.scope != Scope::factored) {
        Run run = run_of(job_, cohort_.launch, begin, count);
        if (orthogonal != nullptr) run.factors = orthogonal + begin;
        return job_.kernels->update(run);
      }
      Tile<T> factors;
      for_each_chunk(begin, begin + count, [&](std::size_t from, std::size_t length) {
        job_.kernels->update(run_with_factors(from, length, factors));
      });
    });
  }

  void survey(std::size_t begin, std::size_t count) const {
    const auto sum = tensor_.scope == Scope::group ? loops_.sum : loops_.sum_squares;
    std::array<Tile<T>, 2> tiles;
    for_each_chunk(begin, begin + count, [&](std::size_t from, std::size_t length) {
      // A kernel reads each factor before it writes the term that takes its place.
      Run run = run_with_factors(from, length, tiles[0]);
      run.terms = {tiles[0].data(), tiles[1].data()};
      if (tensor_.scope == Scope::matrix) run.terms = {matrix() + from, nullptr};
      job_.kernels->survey(run);
      Sums &sums = workspace_.chunk_sums[tensor_.first_chunk + from / kChunk] = {};
      for (std::size_t term = 0; term < 2 && run.terms.at(term) != nullptr; ++term) {
        sum(run.terms.at(term), kFormatOf<T>, length, &sums.at(term));
      }
    });
  }

 private:
  [[nodiscard]] T *matrix() const { return static_cast<T *>(workspace_.matrix); }

  Run run_with_factors(std::size_t begin, std::size_t count, Tile<T> &tile) const {
    Run run = run_of(job_, cohort_.launch, begin, count);
    if (tensor_.scope == Scope::factored) {
      estimate_squares<T>(context_, tensor_, begin, count, tile.data());
      run.factors = tile.data();
    }
    return run;
  }

  // Of the survey's terms, whose squares sum to `squares`.
  [[nodiscard]] const T *orthogonalized(double squares) const {
    const Group &group = *cohort_.group;
    const auto scale = static_cast<T>(1 / std::max(std::sqrt(squares), group.value_of("eps")));
    context_.team.share_chunks(tensor_.size, [&](std::size_t begin, std::size_t count) {
      loops_.move_mean(matrix() + begin, matrix() + begin, kFormatOf<T>, count, scale, 1, true);
    });
    const NewtonSchulz iteration{group.value_of("ns_a"), group.value_of("ns_b"),
                                 group.value_of("ns_c"),
                                 static_cast<int>(group.value_of("ns_steps"))};
    return orthogonalize(iteration, matrix(), tensor_.rows, tensor_.grid.width,
                         matrix() + round_up(tensor_.size, kMaxLanes), context_.team.size());
  }

  const Context &context_;
  const Loops<T> &loops_;
  const Workspace &workspace_;
  const Job &job_;
  const Tensor &tensor_;
  Cohort cohort_;  // a copy, since sums make the numbers this tensor's own
};

}  // namespace

void fill_copies(const Context &context, const Job &job, std::size_t begin, std::size_t count) {
  const Storage &storage = job.tensor->storage;
  const auto fill = [&](const Array &copy, std::uint64_t bit) {
    if ((job.cohort->before.unfilled & bit) == 0) return;
    convert(context.kernels, {job.params, storage.param_format}, copy, begin, count);
  };
  for (std::size_t s = 0; s < kMaxSlots; ++s) fill(storage.slots.at(s), std::uint64_t{1} << s);
  fill(storage.average, Progress::kAverageBit);
  fill(storage.master, Progress::kMasterBit);
}

void survey(const Context &context, const Workspace &workspace, const Job &job, std::size_t begin,
            std::size_t count) {
  in_arithmetic_of(job.grad_format,
                   [&]<class T>(T) { Passes<T>(context, workspace, job).survey(begin, count); });
}

Sums total_of(const Workspace &workspace, const Tensor &tensor) {
  Sums total{};
  for (const Sums &sums :
       std::span(workspace.chunk_sums + tensor.first_chunk, divide_up(tensor.size, kChunk))) {
    total = {total[0] + sums[0], total[1] + sums[1]};
  }
  return total;
}

void update_whole(const Context &context, const Workspace &workspace, const Job &job) {
  if (job.cohort->before.unfilled != 0) {
    context.team.share_chunks(job.tensor->size, [&](std::size_t begin, std::size_t count) {
      fill_copies(context, job, begin, count);
    });
  }
  if (job.count == 0) return;
  in_arithmetic_of(job.grad_format, [&]<class T>(T) {
    if (job.sparse != nullptr || job.tensor->scope == Scope::rows)
      return update_rows<T>(context, job);
    Passes<T>(context, workspace, job).update();
  });
}

}  // namespace optstep
