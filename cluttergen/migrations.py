"""Bringing this package's checkpoints up to the current format."""

from typing import Any


def checkpoint_to_format_2(checkpoint: dict[str, Any]) -> dict[str, Any]:
    for item in checkpoint["policy"].get("pool", ()):
        # Early checkpoints kept only an object's name. `--require` finds the folders in a name by its file's path.
        category, _, index = item["name"].rpartition("_")
        if not item.get("origin") and category and index.isdigit():
            path = item.get("source_urdf") or f"{category}/{index}/mobility.urdf"
            item["origin"] = {"path": path, "fingerprint": "", "units": "m", "up_axis": None}
    return checkpoint
