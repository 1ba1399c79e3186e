"""Finding a Vulkan driver. SAPIEN needs one even to load a URDF, and can crash the process without."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

from common.errors import UserError

_CHECKED = "TABLETOP_VULKAN_CHECKED"
"""Set once a driver has passed, so that worker processes do not try it again."""

_PROBE = """
import sapien
scene = sapien.Scene([sapien.render.RenderSystem(sapien.Device("cpu"))])
sapien.render.RenderMaterial()
"""


def require_vulkan() -> None:
    """Choose a driver and try it in a child process. Call this before importing SAPIEN."""
    # Images this small are drawn soonest on the driver's own thread, with none beside it to hand them to.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    warnings.filterwarnings("ignore", "Failed to find system libvulkan|pinnochio package is not installed")
    if os.environ.get(_CHECKED):
        return
    chosen = os.environ.get("VK_ICD_FILENAMES") or os.environ.get("VK_DRIVER_FILES")
    software = [str(path) for path in sorted(Path(sys.prefix, "share/vulkan/icd.d").glob("lvp_icd*.json"))]
    # None stands for the mixture that the loader finds by itself, which come first where there is a GPU.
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


def _works(choice: dict[str, str]) -> bool:
    try:
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE], env=os.environ | choice, capture_output=True, timeout=120
        )
    except subprocess.TimeoutExpired:
        return False
    return probe.returncode == 0
