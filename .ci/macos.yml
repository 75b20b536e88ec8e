# The libraries that the macos leg links with, fetched in their form for each CPU.
channels:
  - conda-forge
dependencies:
  - libcxx
  - llvm-openmp
