#include "step/accumulator.hpp"

#include <cstring>

#include "base/chunk.hpp"
#include "step/sparse_rows.hpp"

namespace optstep {
namespace {

// One tensor's mean, on its way to take in a piece.
struct Mean {
  const Kernels &kernels;
  Array array;
  double rate;
  double unscale;
  bool restarts;

  // Null values are zeros.
  void move(std::size_t begin, std::size_t count, const void *values, Format format) const {
    in_arithmetic_of(array.format, [&]<class T>(T) {
      kernels.in<T>().move_mean(values_of<T>(array) + begin, values, format, count,
                                static_cast<T>(unscale), static_cast<T>(rate), restarts);
    });
  }

  // A row that joins late has been zero until now.
  void admit(RowSet &rows, std::size_t row, std::size_t width) const {
    if (!restarts && !rows.contains(row))
      std::memset(array.at(row * width), 0, width * size_of(array.format));
    rows.insert(row);
  }
};

// `job` is sparse, or null.
void move_rows(const Mean &mean, Accumulator::Table &table, const Job *job, std::size_t width) {
  if (job != nullptr) {
    std::size_t position = 0;
    for (const std::int64_t row : job->sparse->rows()) {
      mean.admit(table.rows, row, width);
      mean.move(row * width, width, job->grads_at(position++ * width), job->grad_format);
      table.in_piece.insert(row);
    }
  }
  table.rows.for_each([&](std::size_t row) {
    if (!table.in_piece.contains(row)) mean.move(row * width, width, nullptr, mean.array.format);
  });
  table.in_piece.clear();
}

}  // namespace

void Accumulator::fit(const Model &model, const Settings &settings) {
  touched.resize(model.tensors().size());
  for (std::size_t i = 0; i < touched.size() && settings["accumulate"] != 0; ++i) {
    const TensorSpec &spec = model.tensors()[i];
    if (spec.max_sparse_rows != 0) tables.try_emplace(i, spec.plan.matrices.rows);
  }
}

Accumulator Accumulator::renumbered(const Model &old, const Model &model) const {
  Accumulator kept{weight, overflowed, std::vector<bool>(model.tensors().size())};
  for (std::size_t i = 0; i < kept.touched.size(); ++i) {
    if (!old.has_tensor(model.tensors()[i].name)) continue;
    const std::size_t was = old.find_tensor(model.tensors()[i].name);
    kept.touched[i] = has(was);
    if (tables.contains(was)) kept.tables.emplace(i, tables.at(was));
  }
  return kept;
}

void Accumulator::add(const Context &context, const JobList &piece, double piece_weight,
                      double unscale) noexcept {
  weight += piece_weight;
  const auto mean_of = [&, rate = piece_weight / weight](std::size_t index) {
    return Mean{context.kernels, context.tensors[index].storage.arrays[kAccumulated], rate, unscale,
                !has(index)};
  };
  for (const Job &job : piece.jobs) {
    const auto table = tables.find(job.index);
    if (table == tables.end()) continue;
    const std::size_t width = job.tensor->plan.matrices.columns;
    const Mean mean = mean_of(job.index);
    if (job.sparse != nullptr) move_rows(mean, table->second, &job, width);
    for (std::size_t row = 0; job.sparse == nullptr && row < job.tensor->plan.matrices.rows; ++row)
      mean.admit(table->second.rows, row, width);
  }
  for_each_piece(piece, context.team, [&](const Job &job, std::size_t begin, std::size_t count) {
    if (job.sparse == nullptr)
      mean_of(job.index).move(begin, count, job.grads_at(begin), job.grad_format);
  });

  // A missing gradient is zero.
  for_each_tensor_without_job(touched.size(), piece, [&](std::size_t index) {
    if (!has(index)) return;
    const Tensor &tensor = context.tensors[index];
    if (const auto table = tables.find(index); table != tables.end()) {
      return move_rows(mean_of(index), table->second, nullptr, tensor.plan.matrices.columns);
    }
    mean_of(index).move(0, tensor.size, nullptr, tensor.grad_format);
  });
  for (const Job &job : piece.jobs) touched[job.index] = true;
}

}  // namespace optstep
