# torch's own wheel is a CUDA 13 build on Linux, and a CPU build on Windows.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip:
      - torch==2.13.0
      - gymnasium
      - safetensors; sys_platform != "win32"
      - safetensors==0.4.2; sys_platform == "win32" # later ones need a DLL that Wine 8 lacks
