#include "support/isa.hpp"

#include <algorithm>
#include <cstdlib>

#include "support/handle.hpp"

namespace optstep::test {
namespace {

constexpr const char *kVariable = "OPTSTEP_ISA";

std::vector<std::string> detect_isas() {
  const std::string best = opt_isa(Handle("sgd", 1).raw());
  std::vector<std::string> isas = {"sse2", "avx2", "avx512"};
  const auto found = std::find(isas.begin(), isas.end(), best);
  if (found == isas.end()) return {best};
  return {isas.begin(), found + 1};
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
