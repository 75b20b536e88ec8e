channels:
  - conda-forge
dependencies:
  - julia=1.10 # the oldest that the package supports
