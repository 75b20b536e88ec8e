#include "support/isa.hpp"

#include <cstdlib>
#include <sstream>

#include "support/handle.hpp"

namespace optstep::test {
namespace {

constexpr const char *kVariable = "OPTSTEP_ISA";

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

ScopedIsa::ScopedIsa(const std::string &isa) {
  available_isas();  // detect before capping
  if (const char *value = std::getenv(kVariable)) previous_ = value;
  setenv(kVariable, isa.c_str(), 1);
}

ScopedIsa::~ScopedIsa() {
  if (previous_) {
    setenv(kVariable, previous_->c_str(), 1);
  } else {
    unsetenv(kVariable);
  }
}

}  // namespace optstep::test
