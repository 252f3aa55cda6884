channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - libblas * *openblas # half the download of MKL
  - gymnasium
  - safetensors
