// Reading, writing and resetting state, and the weights to evaluate.
#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "optimizer.hpp"
#include "state/convert.hpp"

namespace optstep {
namespace {

// A piece of a tensor's state: one of the two is set.
struct Piece {
  std::optional<NamedNumber> number;
  std::optional<NamedArray> array;
};

Piece find_piece(const Optimizer &optimizer, std::size_t tensor, std::string_view name,
                 const Array &values, std::size_t count) {
  optimizer.model().check_tensor(tensor);
  Piece piece;
  std::vector<std::string_view> known;
  for (const NamedNumber &number : optimizer.store().numbers(tensor, optimizer.group_of(tensor))) {
    if (known.emplace_back(number.name) == name) piece.number = number;
  }
  for (const NamedArray &array : optimizer.store().arrays(tensor, optimizer.group_of(tensor))) {
    if (known.emplace_back(array.name) == name) piece.array = array;
  }
  if (!piece.number && !piece.array) fail_unknown("state", name, known);
  if (values.format != Format::f32 && values.format != Format::f64) {
    fail(Status::argument, "state is read and written as f32 or f64, not ", values.format);
  }
  if (const std::size_t expected = piece.array ? piece.array->count : 1; count != expected) {
    fail(Status::argument, name, " of tensor ", Quoted{optimizer.model().tensors()[tensor].name},
         " has ", expected, " elements, not ", count);
  }
  return piece;
}

void check_values(const Kernels &kernels, const NamedArray &piece, const Array &values) {
  const double most = piece.array.format == Format::f64 ? kSaturated<double> : kSaturated<float>;
  const double least = piece.nonnegative ? 0 : -most;
  Tile<double> tile;
  for_each_chunk(0, piece.count, [&](std::size_t begin, std::size_t count) {
    convert(kernels, {values.at(begin), values.format}, {tile.data(), Format::f64}, 0, count);
    for (std::size_t i = 0; i < count; ++i) {
      if (const double value = tile.data()[i]; !(value >= least && value <= most)) {
        fail(Status::value, piece.name, " must be finite",
             piece.nonnegative ? " and not negative" : "",
             " in the type of its arithmetic, but element ", begin + i, " is ", value);
      }
    }
  });
}

template <class T>
void evaluate_range(const Optimizer &optimizer, std::size_t index, const Array &params,
                    const Array &out, std::size_t begin, std::size_t count) {
  const Tensor &tensor = optimizer.store().tensors()[index];
  const Progress &progress = optimizer.store().progress()[index];
  const auto lookback = optimizer.group_of(index).rule().lookback;
  const Kernels &kernels = optimizer.kernels();
  if (tensor.storage.average.data != nullptr && (progress.unfilled & Progress::kAverageBit) == 0) {
    return convert(kernels, tensor.storage.average, out, begin, count);
  }
  if (lookback == nullptr || (progress.unfilled & Progress::kSlotBits) != 0) {
    return convert(kernels, params, out, begin, count);
  }
  Launch launch{};
  launch.f64.common.lookback = lookback(progress.memory);
  launch.f32.common.lookback = static_cast<float>(launch.f64.common.lookback);
  Tile<T> tile;
  for_each_chunk(begin, begin + count, [&](std::size_t first, std::size_t length) {
    tensor.kernels.evaluate({.storage = &tensor.storage,
                             .launch = &launch,
                             .params = params.data,
                             .begin = first,
                             .count = length,
                             .terms = {tile.data()}});
    kernels.in<T>().encode(out, first, length, tile.data());
  });
}

// The numbers of the tensors that `tensor` stands for.
std::pair<std::size_t, std::size_t> range_of(const Model &model, std::size_t tensor) {
  if (tensor == kAllTensors) return {0, model.tensors().size()};
  model.check_tensor(tensor);
  return {tensor, tensor + 1};
}

}  // namespace

std::vector<Optimizer::StatePiece> Optimizer::list_state(std::size_t tensor) const {
  model_.check_tensor(tensor);
  std::vector<StatePiece> pieces;
  for (const NamedNumber &number : store_.numbers(tensor, group_of(tensor)))
    pieces.push_back({number.name, 1});
  for (const NamedArray &array : store_.arrays(tensor, group_of(tensor))) {
    if ((store_.progress()[tensor].unfilled & array.unfilled_bit) == 0)
      pieces.push_back({array.name, array.count});
  }
  return pieces;
}

void Optimizer::read_state(std::size_t tensor, std::string_view name, const Array &out,
                           std::size_t count) const {
  const auto [number, array] = find_piece(*this, tensor, name, out, count);
  const Progress &progress = store_.progress()[tensor];
  if (number)
    return convert(*kernels_, view_of(&number_at(progress, number->index), Format::f64), out, 0, 1);
  if ((progress.unfilled & array->unfilled_bit) != 0) {
    fail(Status::sequence, name, " of tensor ", Quoted{model_.tensors()[tensor].name},
         " is a copy of the weights, and is empty until the tensor's next step");
  }
  convert(*kernels_, array->array, out, 0, count);
}

void Optimizer::write_state(std::size_t tensor, std::string_view name, const Array &values,
                            std::size_t count) {
  require_no_updates("write state");
  const auto [number, array] = find_piece(*this, tensor, name, values, count);
  Progress &progress = store_.progress()[tensor];
  if (number) {
    double value = 0;
    convert(*kernels_, values, {&value, Format::f64}, 0, 1);
    check_range({.name = number->name, .range = number->range}, value, Precision::f64);
    number_at(progress, number->index) = flushed(value);
    return;
  }
  check_values(*kernels_, *array, values);
  convert(*kernels_, values, array->array, 0, count);
  progress.unfilled &= ~array->unfilled_bit;
}

void Optimizer::check_evaluate(std::size_t tensor, const Array &params, void *out,
                               std::size_t count) const {
  const auto [first, last] = range_of(model_, tensor);
  std::size_t expected = 0;
  for (const TensorSpec &spec : model_.tensors().subspan(first, last - first)) {
    if (spec.param_format != params.format) {
      fail(Status::argument, "tensor ", Quoted{spec.name}, " has ", spec.param_format,
           " parameters, not ", params.format);
    }
    expected += spec.size;
  }
  if (count != expected)
    fail(Status::argument, "n is ", count, ", but there are ", expected, " parameters");
  const std::size_t bytes = count * size_of(params.format);
  if (out != params.data && overlap(params.data, bytes, out, bytes)) {
    fail(Status::argument, "out must be params itself or not overlap it");
  }
}

void Optimizer::evaluate(std::size_t tensor, const Array &params, void *out,
                         std::size_t count) const {
  check_evaluate(tensor, params, out, count);
  const auto [first, last] = range_of(model_, tensor);
  std::size_t offset = 0;
  for (std::size_t index = first; index < last; ++index) {
    const std::size_t size = store_.tensors()[index].size;
    const std::size_t start = offset + store_.tensors()[index].storage.first;
    offset += model_.tensors()[index].size;
    if (size == 0) continue;
    const Array from{params.at(start), params.format};
    const Array to{Array{out, params.format}.at(start), params.format};
    team().share_chunks(size, [&](std::size_t begin, std::size_t length) {
      in_arithmetic_of(from.format, [&]<class T>(T) {
        evaluate_range<T>(*this, index, from, to, begin, length);
      });
    });
  }
}

void Optimizer::sync_params(std::size_t tensor) {
  require_no_updates("sync parameters");
  const auto [first, last] = range_of(model_, tensor);
  for (std::size_t index = first; index < last; ++index)
    store_.forget_weights(index, group_of(index));
}

void Optimizer::reset_tensor(std::size_t tensor) {
  require_no_updates("reset a tensor");
  model_.check_tensor(tensor);
  store_.reset(tensor, group_of(tensor));
}

void Optimizer::reset() noexcept {
  for (std::size_t index = 0; index < model_.tensors().size(); ++index)
    store_.reset(index, group_of(index));
  counters_ = {.loss_scale = settings_["loss_scale"]};
  accumulator_.clear();
  parts_.close();
}

}  // namespace optstep
