"""Finding a Vulkan driver. SAPIEN needs one even to load a URDF, and can crash the process without."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

from common.errors import UserError

_CHECKED = "TABLETOP_VULKAN_CHECKED"
"""Set once a driver has passed, so that worker processes do not try it again."""

_PATIENCE_S = 120
_PROBE = """
import sapien, sys
print("imported", flush=True)
scene = sapien.Scene([sapien.render.RenderSystem(sapien.Device(sys.argv[1]))])
sapien.render.RenderMaterial()
"""


def require_vulkan() -> None:
    """Check for ManiSkill, choose a driver and try it in a child process. Call this before importing SAPIEN."""
    if not all(map(importlib.util.find_spec, ("mani_skill", "sapien"))):
        raise UserError(
            "stack_cube needs ManiSkill, which on Linux installs only under Python 3.11 or 3.12 on x86-64; "
            "install tabletop-rl there, with its dependencies"
        )
    # Images this small are drawn soonest on the driver's own thread, with none beside it to hand them to.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    warnings.filterwarnings("ignore", "Failed to find system libvulkan|pinnochio package is not installed")
    if os.environ.get(_CHECKED):
        return
    chosen = os.environ.get("VK_ICD_FILENAMES") or os.environ.get("VK_DRIVER_FILES")
    software = [str(path) for path in sorted(Path(sys.prefix, "share/vulkan/icd.d").glob("lvp_icd*.json"))]
    # None stands for the mixture that the loader finds by itself, which comes first where there is a GPU.
    candidates = [None] if chosen else [None, *software] if shutil.which("nvidia-smi") else [*software, None]
    for driver in candidates:
        choice = {} if driver is None else {"VK_ICD_FILENAMES": driver}
        if _works(choice):
            os.environ.update(choice | {_CHECKED: "1"})
            return
    raise UserError(
        "stack_cube found no usable Vulkan driver; install mesa-lavapipe and libvulkan-loader from conda-forge "
        "(environment.yml has both), or set VK_ICD_FILENAMES to a working driver's .json file"
    )


@functools.cache
def require_gpu_rendering(device: str) -> None:
    """Try the chosen driver on a CUDA device, such as `cuda:1`. The software driver cannot draw there."""
    if not _works({}, device):
        raise UserError(
            f"Vulkan cannot render on {device}; install NVIDIA's Vulkan driver (in a container, set "
            "NVIDIA_DRIVER_CAPABILITIES=all), or add --no-gpu-sim to simulate on the CPU"
        )


def _works(choice: dict[str, str], device: str = "cpu") -> bool:
    """Whether SAPIEN renders with this driver. If it cannot even be imported, no driver is to blame."""
    command = [sys.executable, "-c", _PROBE, device]
    try:
        probe = subprocess.run(command, env=os.environ | choice, capture_output=True, timeout=_PATIENCE_S)
    except subprocess.TimeoutExpired as late:
        if b"imported" not in (late.stdout or b""):
            raise UserError(f"importing SAPIEN took over {_PATIENCE_S} s; try again on a less busy machine") from None
        return False
    if b"imported" not in probe.stdout:
        lines = probe.stderr.decode(errors="replace").strip().splitlines()
        cause = lines[-1] if probe.returncode > 0 and lines else f"it ended with status {probe.returncode}"
        raise UserError(f"SAPIEN cannot be imported ({cause}); install what it lacks, or reinstall sapien")
    return probe.returncode == 0
