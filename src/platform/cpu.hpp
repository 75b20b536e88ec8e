// What this CPU can run.
#pragma once

namespace optstep {

// Each is true only if the OS also saves the registers, and each implies those before it.
struct CpuFeatures {
  bool avx2 = false;         // with FMA and F16C
  bool avx512 = false;       // F, CD, DQ, BW and VL
  bool avx512_bf16 = false;  // vdpbf16ps
};

const CpuFeatures &cpu_features();

}  // namespace optstep
