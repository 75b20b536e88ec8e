// Chooses among the kernel tables that were built. The build lists them, best last, in
// OPTSTEP_RULES_ISAS, as OPTSTEP_EACH(sse2) OPTSTEP_EACH(avx2).
#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "platform/cpu.hpp"
#include "rules/registry.hpp"
#include "simd/kernels.hpp"

namespace optstep {

#define OPTSTEP_EACH(isa)      \
  namespace isa {              \
  extern const Kernels kTable; \
  }
OPTSTEP_RULES_ISAS
#undef OPTSTEP_EACH

namespace {

#define OPTSTEP_EACH(isa) &isa::kTable,
constexpr std::array kBuilt{OPTSTEP_RULES_ISAS};
#undef OPTSTEP_EACH

struct Isa {
  std::string_view name;
  int level;                           // a cap allows its own level and those below
  bool CpuFeatures::*needs = nullptr;  // null if every CPU of the target has it
};

constexpr std::array kIsas{Isa{"portable", 0}, Isa{"sse2", 1}, Isa{"neon", 1},
                           Isa{"avx2", 2, &CpuFeatures::avx2},
                           Isa{"avx512", 3, &CpuFeatures::avx512}};

const Isa &find_isa(std::string_view name) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  for (const Isa &isa : kIsas) {
    if (std::ranges::equal(name, isa.name, {}, lower)) return isa;
  }
  fail(Status::value, "OPTSTEP_ISA must be sse2, avx2, avx512, neon or portable, not ",
       Quoted{name});
}

[[noreturn]] void fail_none_runs(std::string_view cap) {
  std::string built;
  for (const Kernels *table : kBuilt) built += concatenate(" ", table->isa);
  fail(Status::unsupported, "the library was built (OPTSTEP_ISAS) only for", built,
       ", which this CPU lacks", cap.empty() ? "" : " or OPTSTEP_ISA rules out");
}

}  // namespace

const Kernels &choose_kernels() {
  const char *variable = std::getenv("OPTSTEP_ISA");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view cap = variable == nullptr ? "" : variable;
  const Isa &limit = cap.empty() ? kIsas.back() : find_isa(cap);
  const Kernels *best = nullptr;
  for (const Kernels *table : kBuilt) {
    const Isa &isa = find_isa(table->isa);
    const bool runs = isa.needs == nullptr || cpu_features().*isa.needs;
    if (runs && isa.level <= limit.level) best = table;
  }
  if (best == nullptr) fail_none_runs(cap);
  return *best;
}

}  // namespace optstep
