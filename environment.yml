# PyTorch and Detectron2 come from conda-forge; every other dependency is in pyproject.toml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pytorch
  - torchvision
  - detectron2
