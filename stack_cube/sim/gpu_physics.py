"""PhysX's GPU library, which SAPIEN downloads at its first use."""

import zipfile

from common.errors import UserError


def require_gpu_physics() -> None:
    """Start PhysX on the GPU. Call this before anything else in the process uses PhysX."""
    from sapien import physx

    try:
        physx.enable_gpu()
    except (OSError, zipfile.BadZipFile, RuntimeError) as error:
        raise UserError(
            f"cannot start PhysX on the GPU ({str(error)[:120]}); on a machine that is offline, copy ~/.sapien/physx "
            "from one that has used it, or add --no-gpu-sim to simulate on the CPU"
        ) from error
