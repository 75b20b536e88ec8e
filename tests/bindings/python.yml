channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu
  - numpy
  - safetensors
  - pytest
  - pip
  # Pinned, since a new release can find fault with code that has not changed.
  - ruff=0.16
  - mypy=1.20
  - pip:
      - scikit-build-core
      - nanobind
      - build
      - ml_dtypes
