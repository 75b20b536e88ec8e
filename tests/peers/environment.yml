# micromamba create -y -p build/peers -f tests/peers/environment.yml
name: optstep-peers
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pytorch-cpu>=2.14
  - numpy
  - scipy
  - safetensors
  - pytest
  - matplotlib-base
  - ninja # DeepSpeed compiles CPUAdam on first use
  - pip
  - pip:
      # conda-forge's jaxlib needs an older abseil than its PyTorch does.
      - jax
      - optax
      - deepspeed
      - transformers
      - accelerate
      - peft
      - scikit-build-core
      - nanobind
      - bitsandbytes
      - torchao
      - schedulefree
      - prodigyopt
      - heavyball
      - pytorch-optimizer
      - keras
