# OpenMP's runtime, which the macos leg fetches in its form for macOS.
channels:
  - conda-forge
dependencies:
  - llvm-openmp
