#include "state/store.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

#include "base/hash.hpp"
#include "linalg/newton_schulz.hpp"
#include "schemes/factors.hpp"

namespace optstep {
namespace {

// Bands of a matrix have column sums of their own, so that threads can share it.
constexpr std::size_t kMaxBands = 32;
constexpr std::size_t kMinBandRows = 16;

std::size_t product(std::span<const std::size_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), std::size_t{1}, std::multiplies<>());
}

void set_geometry(Tensor &tensor, const TensorSpec &spec) {
  const std::span<const std::size_t> shape = spec.shape;
  const bool splits_last =
      tensor.scope == Scope::factored || (tensor.scope == Scope::matrix && spec.is_column_major);
  const std::size_t split = splits_last ? shape.size() - 1 : std::min<std::size_t>(1, shape.size());
  tensor.rows = product(shape.first(split));
  tensor.grid = {tensor.scope == Scope::factored ? shape[split - 1] : tensor.rows,
                 product(shape.subspan(split))};
  tensor.outputs = splits_last ? tensor.grid.width : tensor.rows;
  const std::size_t by_size = tensor.grid.height * tensor.grid.width / Team::kMinShare;
  tensor.bands =
      std::clamp<std::size_t>(std::min(by_size, tensor.grid.height / kMinBandRows), 1, kMaxBands);
}

Tensor describe(const TensorSpec &spec, const Group &group, const Kernels &kernels) {
  Tensor tensor{.size = spec.size,
                .group = static_cast<std::uint32_t>(spec.group),
                .param_format = spec.param_format,
                .grad_format = spec.grad_format,
                .scope = scope_of(spec, group.rule().scope)};
  set_geometry(tensor, spec);
  Formats formats{spec.param_format, spec.grad_format, static_cast<int>(group["state_bits"]),
                  group["master_weights"] != 0 && size_of(spec.param_format) == 2};
  const auto select = kernels.select.at(group.rule().index());
  tensor.kernels = select(formats);
  formats.grad = tensor.arithmetic();
  tensor.own_gradient_kernels = select(formats);
  tensor.storage.param_format = spec.param_format;
  tensor.storage.name_hash = XXH64(spec.name.data(), spec.name.size(), 0);
  return tensor;
}

void narrow_to(const Share &share, Tensor &tensor) {
  if (share.count != tensor.size) tensor.rows = 0;
  tensor.size = share.count;
  tensor.storage.first = share.first;
  tensor.grad_format = tensor.arithmetic();
  tensor.kernels = tensor.own_gradient_kernels;
}

std::size_t count_of(const Slot &slot, const Tensor &tensor) {
  if (slot.extent == Slot::Extent::element) return tensor.size;
  return slot.extent == Slot::Extent::row ? tensor.rows : tensor.matrices() * tensor.grid.width;
}

// Calls function(slot, array, bit) for each slot that the tensor has.
template <class Function>
void for_each_slot(const Tensor &tensor, const Group &group, const Function &function) {
  const std::span<const Slot> slots = group.rule().slots;
  for (std::size_t s = 0; s < slots.size(); ++s) {
    const Array &array = tensor.storage.slots.at(s);
    if (array.data != nullptr) function(slots[s], array, std::uint64_t{1} << s);
  }
}

void zero(const Array &array, std::size_t count) {
  if (array.data != nullptr) std::memset(array.data, 0, count * size_of(array.format));
  if (array.bases != nullptr) std::fill_n(array.bases, divide_up(count, kBlock), 0);
}

}  // namespace

Scope scope_of(const TensorSpec &spec, Scope scope) {
  if (spec.shape.size() >= 2) return scope;
  if (scope == Scope::rows) return Scope::element;
  return scope == Scope::factored ? Scope::tensor : scope;
}

// Lays arrays out in lanes, one for each role, so that a pass over many small tensors still reads
// each role in order. It runs twice: to size the lanes, then to hand out addresses.
class Store::Placer {
 public:
  enum Lane : std::size_t { kAverage = kMaxSlots, kMaster, kAccumulated, kBases, kScratch, kLanes };

  Array state(std::size_t lane, std::size_t count, Format format, std::size_t slack = 0) {
    Array array{take(lane, (count + slack) * size_of(format)), format};
    state_bytes_ += count * size_of(format);
    if (size_of(format) == 1) {
      const std::size_t bytes = divide_up(count, kBlock) * sizeof *array.bases;
      array.bases = static_cast<std::uint16_t *>(take(kBases, bytes, sizeof *array.bases));
      state_bytes_ += bytes;
    }
    return array;
  }

  void *scratch(std::size_t bytes) { return take(kScratch, bytes); }

  Arena allocate() {
    // Lanes a power of two apart would compete for the same sets of the cache.
    constexpr std::size_t kStagger = 5 * Arena::kAlignment;
    std::size_t total = 0;
    for (std::size_t &next : next_) {
      total += round_up(std::exchange(next, total), Arena::kAlignment) + kStagger;
    }
    Arena arena(total);
    base_ = arena.data();
    state_bytes_ = 0;
    return arena;
  }

  [[nodiscard]] std::size_t state_bytes() const { return state_bytes_; }

 private:
  void *take(std::size_t lane, std::size_t bytes, std::size_t unit = Arena::kAlignment) {
    const std::size_t offset =
        std::exchange(next_.at(lane), next_.at(lane) + round_up(bytes, unit));
    return base_ == nullptr ? nullptr : base_ + offset;
  }

  std::array<std::size_t, kLanes> next_{};
  std::byte *base_ = nullptr;
  std::size_t state_bytes_ = 0;
};

Store::Store(const Model &model, const Settings &settings, const Kernels &kernels,
             const Peers *peers, Pages pages)
    : kernels_(&kernels), progress_(model.tensors().size()) {
  tensors_.reserve(model.tensors().size());
  for (const TensorSpec &spec : model.tensors()) {
    Tensor tensor = describe(spec, model.groups()[spec.group], kernels);
    if (peers != nullptr) {
      whole_.push_back(tensor);
      narrow_to(peers->shares()[tensors_.size()], tensor);
    }
    tensor.first_chunk = std::exchange(chunks_, chunks_ + divide_up(tensor.size, kChunk));
    tensors_.push_back(tensor);
  }
  Placer placer;
  place_arrays(placer, model, settings);
  arena_ = placer.allocate();
  if (pages == Pages::touch) arena_.touch(settings.team());
  place_arrays(placer, model, settings);
  state_bytes_ = placer.state_bytes();
  for (std::size_t i = 0; i < tensors_.size(); ++i) start(i, model.groups()[tensors_[i].group]);
}

void Store::place_arrays(Placer &placer, const Model &model, const Settings &settings) {
  std::size_t matrix_bytes = 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    Tensor &tensor = tensors_[i];
    Storage &storage = tensor.storage;
    const Group &group = model.groups()[tensor.group];
    const Format wide = tensor.arithmetic();

    for (std::size_t s = 0; s < group.rule().slots.size(); ++s) {
      const Slot &slot = group.rule().slots[s];
      if (!group.has_slot(slot, model.tensors()[i].shape.size())) continue;
      const bool is_elementwise = slot.extent == Slot::Extent::element;
      const auto bits = static_cast<int>(group["state_bits"]);
      storage.slots.at(s) =
          placer.state(s, count_of(slot, tensor), bits == 32 ? wide : slot_format(slot, bits),
                       is_elementwise ? 0 : kMaxLanes);
      if (is_elementwise) storage.present |= 1U << s;
    }
    if (settings.averages()) storage.average = placer.state(Placer::kAverage, tensor.size, wide);
    if (group["master_weights"] != 0 && size_of(tensor.param_format) == 2) {
      storage.master = placer.state(Placer::kMaster, tensor.size, wide);
    }
    if (settings["accumulate"] != 0) {
      tensor.accumulated = placer.state(Placer::kAccumulated, tensor.size, wide);
    }

    if (tensor.scope == Scope::factored) {
      const std::size_t columns =
          is_small(tensor.grid) ? 0 : tensor.matrices() * tensor.bands * tensor.grid.width;
      tensor.row_scratch = {placer.scratch(tensor.rows * size_of(wide)), wide};
      tensor.column_scratch = {placer.scratch(columns * size_of(wide)), wide};
    } else if (tensor.scope == Scope::matrix && tensor.size != 0) {
      const std::size_t values = round_up(tensor.size, kMaxLanes) +
                                 newton_schulz_workspace(tensor.rows, tensor.grid.width);
      matrix_bytes = std::max(matrix_bytes, (values + kMaxLanes) * size_of(wide));
    }
  }
  matrix_scratch_ = placer.scratch(matrix_bytes);
}

std::vector<NamedNumber> Store::numbers(std::size_t index, const Group &group) const {
  std::vector<NamedNumber> numbers{{"step", 0, kCount}};
  const std::span<const Remembered> memory = group.rule().memory;
  for (std::size_t i = 0; i < memory.size(); ++i)
    numbers.push_back({memory[i].name, 2 + i, memory[i].range});
  if (tensors_[index].storage.average.data != nullptr)
    numbers.push_back({"average_count", 1, kCount});
  return numbers;
}

std::vector<NamedArray> Store::arrays(std::size_t index, const Group &group) const {
  const Tensor &tensor = tensors_[index];
  const Tensor &whole = whole_tensors()[index];
  std::vector<NamedArray> arrays;
  for_each_slot(tensor, group, [&](const Slot &slot, const Array &array, std::uint64_t bit) {
    arrays.push_back({slot.name, array, count_of(slot, tensor), slot.extent, slot.nonnegative,
                      slot.copies_weights ? bit : 0, count_of(slot, whole)});
  });
  if (const Array &average = tensor.storage.average; average.data != nullptr) {
    arrays.push_back({.name = "average",
                      .array = average,
                      .count = tensor.size,
                      .unfilled_bit = Progress::kAverageBit,
                      .whole_count = whole.size});
  }
  if (const Array &master = tensor.storage.master; master.data != nullptr) {
    arrays.push_back({.name = "master",
                      .array = master,
                      .count = tensor.size,
                      .unfilled_bit = Progress::kMasterBit,
                      .whole_count = whole.size});
  }
  return arrays;
}

void Store::reset(std::size_t index, const Group &group) noexcept {
  const Tensor &tensor = tensors_[index];
  for_each_slot(tensor, group, [&](const Slot &slot, const Array &array, std::uint64_t /*bit*/) {
    zero(array, count_of(slot, tensor));
  });
  start(index, group);
}

// From zeroed arrays.
void Store::start(std::size_t index, const Group &group) noexcept {
  const Tensor &tensor = tensors_[index];
  progress_[index] = {.unfilled = tensor.storage.master.data == nullptr ? 0 : Progress::kMasterBit};
  std::ranges::transform(group.rule().memory, progress_[index].memory.begin(), [&](const auto &m) {
    return m.starts_at == nullptr ? m.initial : group.value_of(m.starts_at);
  });
  forget_weights(index, group);

  for_each_slot(tensor, group, [&](const Slot &slot, const Array &array, std::uint64_t /*bit*/) {
    const double initial = slot.starts_at == nullptr ? 0 : group.value_of(slot.starts_at);
    if (initial == 0) return;
    in_arithmetic_of(array.format, [&]<class T>(T) {
      Tile<T> tile;
      std::fill_n(tile.data(), std::min(kChunk, tensor.size), static_cast<T>(initial));
      for_each_chunk(0, tensor.size, [&](std::size_t begin, std::size_t count) {
        kernels_->in<T>().encode(array, begin, count, tile.data());
      });
    });
  });
}

void Store::forget_weights(std::size_t index, const Group &group) noexcept {
  const Tensor &tensor = tensors_[index];
  Progress &progress = progress_[index];
  progress.average_count = 0;
  if (tensor.storage.average.data != nullptr) progress.unfilled |= Progress::kAverageBit;
  for_each_slot(tensor, group, [&](const Slot &slot, const Array & /*array*/, std::uint64_t bit) {
    if (slot.copies_weights) progress.unfilled |= bit;
  });
}

}  // namespace optstep
