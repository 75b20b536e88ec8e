channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu
  - numpy
  - safetensors
  - pytest
  # Pinned, since a new release can find fault with code that has not changed.
  - ruff=0.16
  - mypy=1.20
