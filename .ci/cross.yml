# For the legs that build for other systems: a compiler, and headers that lie apart from glibc's.
channels:
  - conda-forge
dependencies:
  - zig=0.15
  - nlohmann_json
  - xsimd
  - xxhash
