"""An arrangement of your own, in which objects stand in straight rows, as on a shop's shelf.

From this folder: python -m cluttergen.generate --arrangement clutter_in_rows:rows --num-objects 6
"""

import json
from pathlib import Path

import numpy as np

from cluttergen.arrangements import register
from cluttergen.arrangements.spread import Spread
from cluttergen.assets.object_asset import ObjectAsset
from cluttergen.assets.poses import Pose
from cluttergen.generation import generate
from cluttergen.task.region import Region

ROWS = 3


@register("rows")
class Rows(Spread):
    """It inherits the network of `spread`, and so its shipped policy, which finds the free spots."""

    def release_pose(self, region: Region, item: ObjectAsset, action: np.ndarray) -> Pose:
        """Move the object onto the nearest row, and turn it along that row."""
        x, y, z, yaw = action
        row = min(int(y * ROWS), ROWS - 1)
        return super().release_pose(region, item, np.array([x, (row + 0.5) / ROWS, z, round(2 * yaw) / 2]))


def main(out: Path = Path("runs/example_rows")) -> int:
    generate(arrangement="rows", out=out, count=1, num_objects=6, num_workers=0)
    objects = json.loads((out / "scene_000000.json").read_text())["objects"]
    rows = {round(entry["position"][1], 2) for entry in objects}
    print(f"The {len(objects)} objects stand in rows at y = {sorted(rows)} m.")
    return len(rows)


if __name__ == "__main__":
    main()
