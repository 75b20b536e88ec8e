// Chooses among the tables that were built. The build lists them in OPTSTEP_LINALG_ISAS, as
// OPTSTEP_EACH(avx2) OPTSTEP_EACH(avx512).
#include <algorithm>
#include <array>

#include "linalg/kernels.hpp"
#include "platform/cpu.hpp"

namespace optstep {

#define OPTSTEP_EACH(isa)                    \
  namespace isa {                            \
  extern const linalg::Kernels kLinalgTable; \
  }
OPTSTEP_LINALG_ISAS
#undef OPTSTEP_EACH

std::span<const linalg::Kernels *const> linalg::built_kernels() {
#define OPTSTEP_EACH(isa) &isa::kLinalgTable,
  static constexpr std::array kBuilt{OPTSTEP_LINALG_ISAS};
#undef OPTSTEP_EACH
  return kBuilt;
}

const linalg::Kernels &linalg::kernels_for(std::string_view isa) {
  if (isa == "avx512" && cpu_features().avx512_bf16) isa = "avx512_bf16";
  return **std::ranges::find(built_kernels(), isa, &Kernels::isa);
}

}  // namespace optstep
