name: tabletop-rl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  # A software Vulkan driver, so that ManiSkill renders without a GPU.
  - mesa-lavapipe
  - libvulkan-loader
  # Open3D and OpenCV load these on import.
  - libusb
  - libgl
  - libegl
  - libglib
  - pip:
      - -r requirements.txt
