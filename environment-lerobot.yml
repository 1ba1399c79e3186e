# For the tests of `deploy` and `record` against LeRobot, which needs another Python and an older torch than the rest.
# It has only what those two commands import: no training simulator, and no CUDA.
name: tabletop-rl-lerobot
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - numpy=2.2
  - pytorch-cpu=2.10
  - torchvision=*=cpu*
  - libblas=*=*openblas
  - libegl
  - libgl
  - pip:
      - lerobot[feetech,dataset]==0.6.1
      - charset-normalizer
      - dowel
      - hypothesis
      - imageio[ffmpeg]
      - matplotlib
      - mujoco
      - numba
      - psutil
      - pydantic
      - pytest
      - scipy
      - tabulate
      - tensorboard
      - threadpoolctl
      - tomli-w
      - trimesh
      - tyro
      - yourdfpy
