// Fuzzes the builder, and the calls on whatever it builds.
#include "robustness/random_calls.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  optstep::test::Tallies tallies;
  optstep::test::make_random_calls({data, size}, tallies);
  return 0;
}
