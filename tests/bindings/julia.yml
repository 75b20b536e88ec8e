channels:
  - conda-forge
dependencies:
  - julia
