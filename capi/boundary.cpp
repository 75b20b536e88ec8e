#include "boundary.hpp"

#include <algorithm>
#include <span>

namespace optstep::capi {
namespace {

// The core reads these in place.
static_assert(sizeof(Buffers) == sizeof(opt_buffers));
static_assert(offsetof(Buffers, param_count) == offsetof(opt_buffers, param_count));
static_assert(offsetof(Buffers, grads) == offsetof(opt_buffers, grads));
static_assert(offsetof(Buffers, grad_count) == offsetof(opt_buffers, grad_count));
static_assert(offsetof(Buffers, param_format) == offsetof(opt_buffers, param_type));
static_assert(offsetof(Buffers, grad_format) == offsetof(opt_buffers, grad_type));
static_assert(offsetof(Buffers, rows) == offsetof(opt_buffers, rows));
static_assert(offsetof(Buffers, row_count) == offsetof(opt_buffers, row_count));
static_assert(offsetof(Buffers, state) == offsetof(opt_buffers, state));
static_assert(offsetof(Buffers, state_count) == offsetof(opt_buffers, state_count));
static_assert(offsetof(Buffers, group_state) == offsetof(opt_buffers, group_state));
static_assert(offsetof(Buffers, group_state_count) == offsetof(opt_buffers, group_state_count));
static_assert(offsetof(Buffers, flags) == offsetof(opt_buffers, flags));
static_assert(sizeof(StateBuffer) == sizeof(opt_state_buffer) &&
              offsetof(StateBuffer, bytes) == offsetof(opt_state_buffer, bytes));
static_assert(Buffers::kFullSizeGrads == OPT_GRADS_FULL_SIZE);
static_assert(Format{OPT_F32} == Format::f32 && Format{OPT_F64} == Format::f64 &&
              Format{OPT_BF16} == Format::bf16 && Format{OPT_F16} == Format::f16);
static_assert(Status{OPT_ERR_NONFINITE} == Status::nonfinite &&
              Status{OPT_ERR_INTERNAL} == Status::internal);
static_assert(OPT_ALL_TENSORS == kAllTensors && OPT_FOREVER == kForever);

}  // namespace

opt_status report_exception(opt_error *error) noexcept {
  const auto [status, message] = current_failure();
  if (error != nullptr) {
    const std::string_view kept = utf8_prefix(message, sizeof error->message - 1);
    *std::ranges::copy(kept, std::begin(error->message)).out = '\0';
  }
  return static_cast<opt_status>(status);
}

void check_larger_structs(const void *structs, std::size_t count, std::size_t given,
                          std::size_t known, const char *name) {
  constexpr std::size_t kMostBytes = 1024;
  if (given < known || given > kMostBytes || given % alignof(void *) != 0) {
    fail(Status::argument, "struct_size is ", given, ", but one element of ", name, " has ", known,
         " bytes");
  }
  for (std::size_t i = 0; i < count; ++i) {
    const std::span extra(static_cast<const char *>(structs) + i * given + known, given - known);
    if (std::ranges::any_of(extra, [](char byte) { return byte != 0; })) {
      fail(Status::argument, "struct_size is ", given, ", but one element of ", name, " has ",
           known, " bytes in this version of the library, and the fields past those are not 0");
    }
  }
}

std::vector<Choice> choices(const opt_option *options, std::size_t count) {
  std::vector<Choice> list;
  for (const opt_option &option : std::span(required(options, count, "options"), count)) {
    list.push_back({text(option.name, "an option's name"), option.value});
  }
  return list;
}

checkpoint::LoadMode mode_of(uint32_t flags) {
  if ((flags & ~uint32_t{OPT_LOAD_STATE_ONLY | OPT_LOAD_MATCHING | OPT_LOAD_HANDLE_ONLY}) != 0) {
    fail(Status::argument,
         "flags may hold OPT_LOAD_STATE_ONLY, OPT_LOAD_MATCHING and OPT_LOAD_HANDLE_ONLY, not ",
         flags);
  }
  const checkpoint::LoadMode mode{(flags & OPT_LOAD_STATE_ONLY) != 0,
                                  (flags & OPT_LOAD_MATCHING) != 0,
                                  (flags & OPT_LOAD_HANDLE_ONLY) != 0};
  if (mode.is_state_only && mode.is_handle_only)
    fail(Status::argument,
         "the flags OPT_LOAD_STATE_ONLY and OPT_LOAD_HANDLE_ONLY leave nothing to load");
  return mode;
}

}  // namespace optstep::capi
