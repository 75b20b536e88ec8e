// Running a test on each instruction set.
#pragma once

#include <string>
#include <vector>

namespace optstep::test {

// What was built and this CPU can run, best last, up to the cap in OPTSTEP_ISA at the first call.
const std::vector<std::string> &available_isas();

// Those that have it agree in every bit.
bool has_fma(const std::string &isa);

// Handles created while this lives are capped at `isa`.
class ScopedIsa {
 public:
  explicit ScopedIsa(const std::string &isa);
  ScopedIsa(const ScopedIsa &) = delete;
  ScopedIsa &operator=(const ScopedIsa &) = delete;
  ~ScopedIsa();

 private:
  std::string previous_;
};

}  // namespace optstep::test
