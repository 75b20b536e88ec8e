// The functions of opt.h that describe the library itself.
#include <optstep/opt.h>

#include <array>
#include <cmath>
#include <deque>
#include <string>
#include <vector>

#include "model/settings.hpp"
#include "platform/float_mode.hpp"
#include "rules/registry.hpp"

#define OPTSTEP_QUOTE(text) #text
#define OPTSTEP_VERSION(major, minor, patch) \
  OPTSTEP_QUOTE(major) "." OPTSTEP_QUOTE(minor) "." OPTSTEP_QUOTE(patch)

namespace optstep::capi {
namespace {

std::uint32_t flags_of(const Range &range, Access access) {
  std::uint32_t flags = 0;
  if (range.integer) flags |= OPT_OPTION_INTEGER;
  if (access == Access::creation_only) flags |= OPT_OPTION_CREATION_ONLY;
  if (access == Access::read_only) flags |= OPT_OPTION_READ_ONLY;
  if (access == Access::schedulable) flags |= OPT_OPTION_SCHEDULABLE;
  return flags;
}

struct Listing {
  std::vector<opt_rule_info> rules;
  std::vector<std::vector<opt_option_info>> options;  // of each rule, then of the handle
  std::deque<std::string> ranges;

  Listing() {
    for (const RuleInfo &rule : all_rules()) {
      rules.push_back({rule.name, rule.help});
      add(rule.options);
    }
    add(Settings::options);
  }

  void add(OptionTable table) {
    std::vector<opt_option_info> &infos = options.emplace_back();
    for (const auto &[name, initial, range, help, access, saved] : table) {
      const double min =
          range.above_min ? std::nextafter(std::max(range.min, DBL_MIN), range.max) : range.min;
      infos.push_back({name, help, ranges.emplace_back(describe(range)).c_str(), initial,
                       range.or_zero ? 0 : min,
                       range.below_max ? std::nextafter(range.max, range.min) : range.max,
                       flags_of(range, access)});
    }
  }
};

// Null if memory ran out. It is never destroyed, so that its strings outlive every caller.
const Listing *listing() noexcept {
  try {
    const FloatMode mode;
    static const Listing *const made = new Listing;
    return made;
  } catch (...) {
    return nullptr;
  }
}

template <class T>
const T *element_at(const std::vector<T> &items, std::size_t index) {
  return index < items.size() ? &items[index] : nullptr;
}

}  // namespace
}  // namespace optstep::capi

using optstep::capi::element_at;
using optstep::capi::listing;

const char *opt_version(void) {
  return OPTSTEP_VERSION(OPT_VERSION_MAJOR, OPT_VERSION_MINOR, OPT_VERSION_PATCH);
}

const char *opt_status_string(opt_status status) {
  constexpr std::array kWords{"ok",
                              "invalid argument",
                              "unknown name",
                              "invalid value",
                              "non-finite gradient",
                              "out of memory",
                              "call out of sequence",
                              "unsupported",
                              "input or output failed",
                              "corrupt checkpoint",
                              "newer checkpoint format",
                              "mismatched model",
                              "internal error"};
  static_assert(kWords.size() == OPT_ERR_INTERNAL + 1);
  return status >= 0 && status < std::ssize(kWords) ? kWords.at(status) : "unknown status";
}

const opt_rule_info *opt_rule_at(size_t index) {
  const auto *all = listing();
  return all == nullptr ? nullptr : element_at(all->rules, index);
}

const opt_option_info *opt_option_at(const char *rule, size_t index) {
  const auto *all = listing();
  if (all == nullptr) return nullptr;
  if (rule == nullptr) return element_at(all->options.back(), index);
  for (size_t i = 0; i < all->rules.size(); ++i) {
    if (std::string_view(rule) == all->rules[i].name) return element_at(all->options[i], index);
  }
  return nullptr;
}
