// Running a test on each instruction set.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace optstep::test {

// What was built and this CPU can run, best last, up to the cap in OPTSTEP_ISA at the first call.
const std::vector<std::string> &available_isas();

// Handles created while this lives are capped at `isa`.
class ScopedIsa {
 public:
  explicit ScopedIsa(const std::string &isa);
  ScopedIsa(const ScopedIsa &) = delete;
  ScopedIsa &operator=(const ScopedIsa &) = delete;
  ~ScopedIsa();

 private:
  std::optional<std::string> previous_;
};

}  // namespace optstep::test
