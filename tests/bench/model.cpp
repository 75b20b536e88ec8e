#include "model.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <random>
#include <utility>

#include "reference.hpp"

namespace bench {
namespace {

constexpr size_t kSparseBatches = 256;

size_t width(opt_type type) { return type == OPT_F64 ? 8 : type == OPT_F32 ? 4 : 2; }

// Random values that are normal numbers in every type. The count is a prime, so that repeating
// them lines up with no block size.
const std::vector<float> &pattern() {
  static const std::vector<float> values = [] {
    std::minstd_rand random(std::random_device{}());
    std::normal_distribution<float> normal(0, 0.01F);
    std::vector<float> drawn(65521);
    for (float &value : drawn) {
      while (std::abs(value) < 1e-4F) value = normal(random);
    }
    return drawn;
  }();
  return values;
}

template <class T, class Convert>
void fill_as(std::span<T> out, size_t zero_runs, Convert convert) {
  const std::vector<float> &values = pattern();
  for (size_t start = 0; start < out.size(); start += values.size()) {
    const size_t count = std::min(values.size(), out.size() - start);
    std::transform(values.data(), values.data() + count, &out[start], convert);
  }
  if (zero_runs == 0) return;
  for (size_t i = 0; i < out.size(); ++i) {
    if (i / zero_runs % 100 != 0) out[i] = 0;
  }
}

void fill(const Array &array, opt_type type, size_t zero_runs) {
  const auto to_bf16 = [](float value) { return std::bit_cast<uint32_t>(value) >> 16; };
  const auto to_f16 = [](float value) {
    constexpr uint32_t kBiasChange = (127 - 15) << 10;
    const uint32_t sign = value < 0 ? 0x8000 : 0;
    return sign | ((std::bit_cast<uint32_t>(std::abs(value)) >> 13) - kBiasChange);
  };
  if (type == OPT_F32) fill_as(array.as<float>(), zero_runs, std::identity());
  if (type == OPT_F64) fill_as(array.as<double>(), zero_runs, std::identity());
  if (type == OPT_BF16) fill_as(array.as<uint16_t>(), zero_runs, to_bf16);
  if (type == OPT_F16) fill_as(array.as<uint16_t>(), zero_runs, to_f16);
}

}  // namespace

Array::Array(size_t bytes, size_t offset) {
  constexpr size_t kLine = 64;
  size_t space = bytes + offset + kLine;
  memory_.reset(std::calloc(space, 1), std::free);
  void *start = memory_.get();
  if (start == nullptr) throw std::bad_alloc();
  std::align(kLine, bytes + offset, start, space);
  bytes_ = {static_cast<std::byte *>(start) + offset, bytes};
}

Model::Model(Shapes shapes, Storage storage) : shapes_(std::move(shapes)) {
  if (storage.flat) {
    add_buffers(elements(shapes_), storage);
  } else {
    for (const Shape &shape : shapes_) add_buffers(elements(shape), storage);
  }
}

void Model::add_buffers(size_t n, const Storage &storage) {
  const size_t size = width(storage.type);
  const Array params(n * size, storage.offset * size);
  const Array grads(n * size, storage.offset * size);
  fill(params, storage.type, 0);
  fill(grads, storage.type, storage.zero_runs);
  arrays_.insert(arrays_.end(), {params, grads});
  buffers_.push_back(
      {params.as<char>().data(), n, grads.as<char>().data(), n, storage.type, storage.type});
}

void Model::make_sparse(size_t count) {
  const size_t table_rows = shapes_[0][0];
  const std::span rows =
      arrays_.emplace_back(kSparseBatches * count * sizeof(int64_t)).as<int64_t>();
  std::minstd_rand random(std::random_device{}());
  for (int64_t &row : rows) row = static_cast<int64_t>(random() % table_rows);
  opt_buffers &buffers = buffers_[0];
  buffers.rows = rows.data();
  buffers.row_count = count;
  buffers.grad_count = buffers.param_count / table_rows * count;
}

opt_buffers Model::with_next_rows() const {
  opt_buffers buffers = buffers_[0];
  buffers.rows += (*batches_taken_)++ % kSparseBatches * buffers.row_count;
  return buffers;
}

Handle Model::create(const Recipe &recipe) const {
  opt_builder *builder = nullptr;
  call(opt_builder_create, &builder);
  const std::shared_ptr<opt_builder> owner(builder, opt_builder_destroy);
  call(opt_builder_add_group, builder, "all", recipe.rule.c_str(), recipe.group.data(),
       recipe.group.size());
  const opt_buffers &first = buffers_[0];
  for (size_t i = 0; i < shapes_.size(); ++i) {
    const std::string name = "layers." + std::to_string(i) + ".weight";
    const opt_tensor tensor = {.name = name.c_str(),
                               .shape = shapes_[i].data(),
                               .rank = shapes_[i].size(),
                               .param_type = first.param_type,
                               .grad_type = first.grad_type,
                               .max_sparse_rows = first.row_count};
    call(opt_builder_add_tensor, builder, &tensor, sizeof tensor);
  }
  opt_optimizer *handle = nullptr;
  call(opt_builder_build, builder, recipe.handle.data(), recipe.handle.size(), &handle);
  return {handle, opt_destroy};
}

void Model::step(const Handle &handle) const {
  call(opt_step_tensors, handle.get(), buffers_.data(), buffers_.size(), sizeof(opt_buffers));
}

Entrant Model::entrant(std::string name, Handle handle) const {
  return {std::move(name), [*this, handle = std::move(handle)] { step(handle); }};
}

Entrant Model::entrant(std::string name, const Recipe &recipe) const {
  return entrant(std::move(name), create(recipe));
}

std::map<std::string, Recipe> recipes() {
  std::map<std::string, Recipe> all = {
      {"sgd+momentum", {"sgd", {{"momentum", 0.9}}}},
      {"rmsprop+centered", {"rmsprop", {{"centered", 1}}}},
      {"adamw+cautious", {"adamw", {{"cautious", 1}}}},
      {"adamw+cautious_decay", {"adamw", {{"cautious_decay", 1}}}},
      {"adamw+bounds", {"adamw", {{"param_min", -1}, {"param_max", 1}}}},
      {"adam+amsgrad", {"adam", {{"amsgrad", 1}}}},
      // The gradient never changes here, and the step size would overflow.
      {"prodigy", {"prodigy", {{"d_coef", 1e-6}}}}};
  for (size_t i = 0; const opt_rule_info *rule = opt_rule_at(i); ++i) {
    all.insert({rule->name, {rule->name}});
  }
  for (const char *rule : {"muon", "normuon", "soap", "lbfgs"}) all.erase(rule);
  return all;
}

Array plain_state(size_t n, size_t slot) {
  constexpr size_t kPage = 4096;
  Array array(n * sizeof(float), (slot + 1) * 576);
  size_t space = array.as<char>().size();
  void *start = array.as<char>().data();
  if (std::align(kPage, kPage, start, space) != nullptr) madvise(start, space, MADV_HUGEPAGE);
  // Lines of zeros can travel faster than others, which would flatter the limit.
  fill_as(array.as<float>(), 0, [](float value) { return std::abs(value); });
  return array;
}

Entrant probe(const Model &model, std::string name) {
  const size_t n = model.buffers().size() * model.buffers()[0].param_count;
  const Array m = plain_state(n, 0);
  const Array s = plain_state(n, 1);
  if (model.buffers().size() > 1) {
    return {std::move(name),
            [=] { plain_adamw(model.buffers(), m.as<float>().data(), s.as<float>().data()); }};
  }
  return {std::move(name), [=] {
            plain_adamw(model.grads().as<const float>(), model.params().as<float>().data(),
                        m.as<float>().data(), s.as<float>().data());
          }};
}

double state_bytes(const Handle &handle) {
  double bytes = 0;
  call(opt_get, handle.get(), "state_bytes", &bytes);
  return bytes;
}

std::string size_label(size_t n) {
  if (n == 0 || n % kKi != 0) return std::to_string(n);
  return n % kMi == 0 ? std::to_string(n / kMi) + "M" : std::to_string(n / kKi) + "k";
}

}  // namespace bench
