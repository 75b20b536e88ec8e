#include "model/model.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include "base/error.hpp"

namespace optstep {
namespace {

template <class Index>
void check_new_name(std::string_view kind, std::string_view name, const Index &index) {
  if (name.empty() || name.size() > Model::kMaxNameBytes) {
    fail(Status::argument, "a ", kind, "'s name must have 1 to ", Model::kMaxNameBytes,
         " bytes, not ", name.size());
  }
  check_text(concatenate("a ", kind, "'s name"), name);
  if (index.contains(name)) fail(Status::argument, "there is already a ", kind, " ", Quoted{name});
}

template <class Index>
std::size_t find(std::string_view kind, std::string_view name, const Index &index) {
  if (const auto found = index.find(name); found != index.end()) return found->second;
  fail_unknown_key(kind, name, index);
}

// Adds to both or to neither.
template <class Item, class Index>
void insert(std::string_view name, Item item, std::vector<Item> &items, Index &index) {
  if (items.size() == items.capacity()) items.reserve(2 * items.size() + 1);
  index.emplace(name, items.size());
  items.push_back(std::move(item));
}

template <class... Parts>
void require(bool holds, Status status, std::string_view tensor, const Parts &...parts) {
  if (!holds) fail(status, "tensor ", Quoted{tensor}, ": ", parts...);
}

std::size_t count_elements(const TensorRequest &request, std::size_t room) {
  require(request.shape.size() <= Model::kMaxRank, Status::argument, request.name,
          "the rank must be at most ", Model::kMaxRank, ", not ", request.shape.size());
  std::size_t size = 1;
  std::size_t bound = 1;  // an extent of 0 does not excuse the others
  for (const std::size_t extent : request.shape) {
    require(extent <= room / bound, Status::argument, request.name, "a model may have at most 2^",
            TensorSpec::kMaxElementsLog2, " elements");
    bound *= std::max<std::size_t>(extent, 1);
    size *= extent;
  }
  return size;
}

void check_formats(const TensorSpec &tensor, const Group &group) {
  for (const Format format : {tensor.param_format, tensor.grad_format}) {
    require(format >= Format::f32 && format <= Format::f16, Status::argument, tensor.name,
            "unknown type ", static_cast<std::int32_t>(format));
  }
  require(arithmetic_of(tensor.param_format) == arithmetic_of(tensor.grad_format),
          Status::unsupported, tensor.name, tensor.param_format, " parameters cannot take ",
          tensor.grad_format, " gradients; f64 goes with f64 alone");
  require(tensor.param_format != Format::f64 || group["state_bits"] == 32, Status::unsupported,
          tensor.name, "f64 parameters have f64 state, so state_bits must be left at 32");
}

void check_sparse(const TensorSpec &tensor, const Group &group) {
  const auto refuse_if = [&](bool is_refused, const auto &...what) {
    tensor.require(!is_refused, Status::unsupported, "sparse rows cannot be combined with ",
                   what...);
  };
  refuse_if(tensor.shape.empty(), "rank 0");
  refuse_if(!tensor.plan.takes_sparse_rows, group.rule().name,
            ", whose step for a row depends on the other rows");
  refuse_if(group["state_bits"] == 8, "state_bits 8");
  tensor.require(tensor.max_sparse_rows <= INT_MAX, Status::argument,
                 "max_sparse_rows must be below 2^31, not ", tensor.max_sparse_rows);
}

// Gives the tensor its plan. Fails unless the group can serve it.
void fit(Group &group, TensorSpec &tensor) {
  check_formats(tensor, group);
  tensor.plan = group.rule().plan(tensor, group);
  if (tensor.max_sparse_rows != 0) check_sparse(tensor, group);
  group.admit_tensor(tensor.param_format, tensor.max_sparse_rows != 0);
}

bool has_narrow_slot(const TensorSpec &tensor, const Group &group) {
  return std::ranges::any_of(group.rule().slots, [&](const Slot &slot) {
    return slot.min_bits < 32 && tensor.copies_of(slot, group) != 0;
  });
}

}  // namespace

void check_text(std::string_view what, std::string_view text) {
  if (!is_utf8(text)) fail(Status::argument, what, " is not valid UTF-8");
  if (text.contains('\0')) fail(Status::argument, what, " holds a zero byte");
}

Group Model::new_group(std::string_view name, const RuleInfo &rule,
                       std::span<const Choice> choices) {
  for (const Choice &choice : choices) {
    if (find_option(Settings::options, choice.name)) {
      fail(Status::name, choice.name, " is an option of the handle, not of a group");
    }
  }
  return {std::string(name), rule, choices};
}

void Model::add_group(Group group) {
  const std::string name = group.name();
  check_new_name("group", name, group_index_);
  insert(name, std::move(group), groups_, group_index_);
}

void Model::add_tensor(const TensorRequest &request) {
  check_new_name("tensor", request.name, tensor_index_);
  require(!groups_.empty(), Status::sequence, request.name, "add a group first");
  require(request.layout == 0 || request.layout == 1, Status::argument, request.name,
          "unknown layout ", request.layout);
  const std::size_t size = count_elements(request, room());
  TensorSpec tensor{
      .name = std::string(request.name),
      .group = request.group == nullptr ? groups_.size() - 1 : find_group(request.group),
      .shape = {request.shape.begin(), request.shape.end()},
      .is_column_major = request.layout == 1,
      .param_format = request.param_format,
      .grad_format = request.grad_format,
      .max_sparse_rows = request.max_sparse_rows,
      .size = size};
  if (tensor.is_column_major) {
    tensor.reversed_shape = tensor.shape;
    std::ranges::reverse(tensor.shape);
  }

  insert(request.name, std::move(tensor), tensors_, tensor_index_);
  try {
    fit(groups_[tensors_.back().group], tensors_.back());
  } catch (...) {
    tensor_index_.erase(tensors_.back().name);
    tensors_.pop_back();
    throw;
  }
  elements_ += size;
}

void Model::remove_tensors(std::span<const std::size_t> tensors) {
  std::vector<bool> is_removed(tensors_.size());
  for (const std::size_t index : tensors) {
    check_tensor(index);
    tensors_[index].require(!is_removed[index], Status::argument, "it is listed twice");
    is_removed[index] = true;
  }
  if (tensors.size() == tensors_.size())
    fail(Status::argument, "a model needs a tensor; add the new ones before removing the last");
  Model rest;
  for (const Group &group : groups_) rest.add_group(group);
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (is_removed[i]) continue;
    insert(tensors_[i].name, tensors_[i], rest.tensors_, rest.tensor_index_);
    rest.elements_ += tensors_[i].size;
  }
  rest.replace_groups(groups_);
  *this = std::move(rest);
}

void Model::remove_group(std::string_view name) {
  const std::size_t index = find_group(name);
  if (const std::size_t size = groups_[index].size(); size != 0) {
    fail(Status::sequence, "group ", Quoted{name}, " still has ", size,
         " tensors; remove them first");
  }
  group_index_.erase(group_index_.find(name));
  groups_.erase(groups_.begin() + static_cast<std::ptrdiff_t>(index));
  for (auto &[other, place] : group_index_) place -= place > index ? 1 : 0;
  for (TensorSpec &tensor : tensors_) tensor.group -= tensor.group > index ? 1 : 0;
}

TensorSpec Model::resized(std::size_t tensor, std::size_t rows) const {
  check_tensor(tensor);
  TensorSpec spec = tensors_[tensor];
  spec.require(!spec.shape.empty(), Status::unsupported, "it has rank 0, and so no rows");
  spec.shape.front() = rows;
  if (spec.is_column_major) spec.reversed_shape.back() = rows;
  spec.size = count_elements({.name = spec.name, .shape = spec.shape}, room() + spec.size);
  Group group = groups_[spec.group];
  fit(group, spec);
  return spec;
}

void Model::replace_tensor(std::size_t tensor, TensorSpec resized) noexcept {
  elements_ = elements_ - tensors_[tensor].size + resized.size;
  tensors_[tensor] = std::move(resized);
}

void Model::replace_groups(std::vector<Group> groups) {
  groups_ = std::move(groups);
  for (Group &group : groups_) group.release_tensors();
  for (TensorSpec &tensor : tensors_) fit(groups_[tensor.group], tensor);
}

void Model::check_settings(const Settings &settings) const {
  for (const Group &group : groups_) {
    if (!group.rule().needs_exact_gradients) continue;
    if (const char *feature = settings.option_for_noisy_gradients()) {
      fail(Status::unsupported, group.rule().name,
           " follows exact gradients, and cannot be combined with ", feature);
    }
  }
}

void Model::check_complete(const Settings &settings) const {
  if (tensors_.empty()) fail(Status::sequence, "add a tensor before building");
  check_settings(settings);
  // An option must have an effect on some tensor of its group, unless the group is empty.
  struct Uses {
    bool any = false;
    bool master = false;
    bool narrow_slot = false;
  };
  std::vector<Uses> uses(groups_.size());
  for (const TensorSpec &tensor : tensors_) {
    Uses &use = uses[tensor.group];
    use = {true, use.master || size_of(tensor.param_format) == 2,
           use.narrow_slot || has_narrow_slot(tensor, groups_[tensor.group])};
    tensor.require(tensor.max_sparse_rows == 0 || !settings.averages(), Status::unsupported,
                   "sparse rows cannot be combined with averaging (ema_decay or swa)");
  }
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    if (!uses[i].any) continue;
    const Quoted name{groups_[i].name()};
    if (groups_[i]["master_weights"] != 0 && !uses[i].master) {
      fail(Status::value, "master_weights needs a bf16 or f16 tensor, and group ", name,
           " has none");
    }
    if (groups_[i]["state_bits"] != 32 && !uses[i].narrow_slot) {
      fail(Status::value, "state_bits must be 32 in group ", name, ": ", groups_[i].rule().name,
           " has no state there that can be narrowed");
    }
  }
}

std::size_t Model::find_group(std::string_view name) const {
  return find("group", name, group_index_);
}

std::size_t Model::find_tensor(std::string_view name) const {
  return find("tensor", name, tensor_index_);
}

void Model::check_tensor(std::size_t index) const {
  if (index == kAllTensors)
    fail(Status::argument, "this call takes one tensor, not OPT_ALL_TENSORS");
  if (index >= tensors_.size()) {
    fail(Status::argument, "there is no tensor ", index, "; the handle has ", tensors_.size());
  }
}

}  // namespace optstep
