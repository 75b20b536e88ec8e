# The newest xsimd, to set beside Debian's 8.1.
channels:
  - conda-forge
dependencies:
  - xsimd
