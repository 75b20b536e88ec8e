#include "support/isa.hpp"

#include <cstdlib>
#include <sstream>

#include "../../src/platform/compiler.hpp"
#include "support/handle.hpp"

namespace optstep::test {
namespace {

constexpr const char *kVariable = "OPTSTEP_ISA";

// An empty cap is none.
void set_cap(const std::string &isa) {
#if defined(_WIN32)
  _putenv_s(kVariable, isa.c_str());
#else
  setenv(kVariable, isa.c_str(), 1);
#endif
}

std::vector<std::string> detect_isas() {
  const std::string best = opt_isa(Handle("sgd", 1).raw());
  std::istringstream built(OPTSTEP_BUILT_ISAS);
  std::vector<std::string> isas;
  for (std::string isa; isa != best && built >> isa;) isas.push_back(isa);
  return isas;
}

}  // namespace

const std::vector<std::string> &available_isas() {
  static const std::vector<std::string> isas = detect_isas();
  return isas;
}

bool has_fma(const std::string &isa) { return isa == "portable" ? kTargetHasFma : isa != "sse2"; }

ScopedIsa::ScopedIsa(const std::string &isa) {
  available_isas();  // detect before capping
  if (const char *value = std::getenv(kVariable)) previous_ = value;
  set_cap(isa);
}

ScopedIsa::~ScopedIsa() { set_cap(previous_); }

}  // namespace optstep::test
