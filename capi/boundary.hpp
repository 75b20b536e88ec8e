// What every exported function does on its way in and out.
#pragma once

#include <optstep/opt.h>

#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "checkpoint/match.hpp"
#include "optimizer.hpp"
#include "platform/float_mode.hpp"

struct opt_optimizer {
  optstep::Optimizer core;
};

struct opt_builder {
  optstep::Model model;
};

namespace optstep::capi {

// Turns the exception in flight into a status and a message.
opt_status report_exception(opt_error *error) noexcept;

template <class Call>
opt_status guarded(opt_error *error, const Call &call) noexcept {
  const FloatMode mode;
  try {
    call();
    return OPT_OK;
  } catch (...) {
    return report_exception(error);
  }
}

template <class T>
T &required(T *pointer, const char *name) {
  if (pointer == nullptr) fail(Status::argument, name, " is NULL");
  return *pointer;
}

// Null is allowed only for an empty array.
template <class T>
T *required(T *array, std::size_t count, const char *name) {
  if (array == nullptr && count != 0) fail(Status::argument, name, " is NULL");
  return array;
}

inline std::string_view text(const char *string, const char *name) {
  return &required(string, name);
}

inline Optimizer &core(opt_optimizer *opt) { return required(opt, "opt").core; }
inline const Optimizer &core(const opt_optimizer *opt) { return required(opt, "opt").core; }

// For a call that would be wrong on a share of a model.
template <class Handle>
auto &unsharded(Handle *opt, const char *collective) {
  if (core(opt).runtime().collective) {
    fail(Status::unsupported, "this handle holds one rank's share; call ", collective,
         " on every rank");
  }
  return core(opt);
}

// A caller built against a newer header passes larger structs, whose new fields must be unused.
void check_larger_structs(const void *structs, std::size_t count, std::size_t given,
                          std::size_t known, const char *name);

template <class Struct>
void check_structs(const Struct *structs, std::size_t count, std::size_t struct_size,
                   const char *name) {
  if (required(structs, count, name) != nullptr && count != 0 && struct_size != sizeof(Struct)) {
    check_larger_structs(structs, count, struct_size, sizeof(Struct), name);
  }
}

template <class Struct>
Struct struct_at(const Struct *structs, std::size_t index, std::size_t struct_size) {
  Struct one;
  std::memcpy(&one, reinterpret_cast<const char *>(structs) + index * struct_size, sizeof one);
  return one;
}

// Clears *out, so that it is NULL if making the object fails.
template <class T>
T *&cleared(T **out) {
  return required(out, "out") = nullptr;
}

// For a struct that the library fills in. Fields of a newer header are left 0.
template <class Struct>
Struct &cleared(Struct *out, std::size_t struct_size, const char *name) {
  required(out, name);
  check_larger_structs(out, 0, struct_size, sizeof(Struct), name);
  std::memset(out, 0, struct_size);
  return *out;
}

inline std::span<const std::byte> bytes(const void *data, std::size_t length) {
  return {required(static_cast<const std::byte *>(data), length, "data"), length};
}

inline BufferList buffer_list(const opt_buffers *buffers, std::size_t count,
                              std::size_t struct_size) {
  check_structs(buffers, count, struct_size == kShortBuffersBytes ? sizeof *buffers : struct_size,
                "buffers");
  return {buffers, count, struct_size};
}

std::vector<Choice> choices(const opt_option *options, std::size_t count);

checkpoint::LoadMode mode_of(uint32_t flags);

}  // namespace optstep::capi
