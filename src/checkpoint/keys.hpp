// The names that a checkpoint's header uses, for its writer and its parser.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/hash.hpp"
#include "checkpoint/manifest.hpp"

namespace optstep::checkpoint {

inline constexpr std::uint64_t kVersion = 2;

// Keys of the metadata. Those that end in a slash are followed by a name.
inline constexpr std::string_view kPrefix = "optstep.";
inline constexpr std::string_view kVersionKey = "optstep.version";
inline constexpr std::string_view kChecksumKey = "optstep.checksum";
inline constexpr std::string_view kOptionsKey = "optstep.options";
inline constexpr std::string_view kProgressKey = "optstep.progress";
inline constexpr std::string_view kNoteKey = "optstep.note/";
inline constexpr std::string_view kGroupKey = "optstep.group/";
inline constexpr std::string_view kScheduleKey = "optstep.schedule/";
inline constexpr std::string_view kTensorKey = "optstep.tensor/";

inline constexpr std::string_view kChecksumField = "checksum.";
inline constexpr std::string_view kGroupNumberField = "state.";
inline constexpr std::string_view kBasesSuffix = ".bases";
inline constexpr std::string_view kBasesDtype = "U16";
// By Format.
inline constexpr std::array<std::string_view, 6> kDtypes{"F32", "F64", "BF16", "F16", "I8", "U8"};

// `suffix` is kBasesSuffix for the array's bases.
inline std::string key_of(const ArrayRecord &array, std::string_view suffix = "") {
  return concatenate(array.name, suffix, array.owned_by == Owner::group ? ".group/" : "/",
                     array.owner_name);
}

// The header's checksum is a sum of these, since a tool that rewrites the file may reorder it.
inline std::uint64_t checksum_term(std::string_view key, std::string_view value) {
  return XXH3_64bits_withSeed(value.data(), value.size(), XXH3_64bits(key.data(), key.size()));
}

inline std::uint64_t checksum_term(const Entry &entry) {
  return checksum_term(entry.key, concatenate(entry.dtype, " ", entry.shape));
}

}  // namespace optstep::checkpoint
